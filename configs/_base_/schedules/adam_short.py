# For a CPU. The last fifth trains on the running statistics of BatchNorm, as testing does.
train_cfg = dict(type="FewShotTrainLoop", max_iters=15_000)
optim_wrapper = dict(type="OptimWrapper", optimizer=dict(type="Adam", lr=2e-3))
param_scheduler = dict(type="CosineAnnealingLR", by_epoch=False)
custom_hooks = [dict(type="FreezeNormHook", begin=0.8)]
auto_scale_lr = dict(base_batch_size=1)
