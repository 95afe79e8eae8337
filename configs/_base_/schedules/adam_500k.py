# Relation Network's schedule, which the C-SAM paper follows.
train_cfg = dict(type="FewShotTrainLoop", max_iters=500_000)
optim_wrapper = dict(type="OptimWrapper", optimizer=dict(type="Adam", lr=1e-3))
param_scheduler = dict(type="StepLR", by_epoch=False, step_size=100_000, gamma=0.5)
auto_scale_lr = dict(base_batch_size=1)
