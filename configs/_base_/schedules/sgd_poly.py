# Stage 2 on PASCAL-5i. Other schedules change the length and the rate.
train_cfg = dict(type="FewShotTrainLoop", max_epochs=200)
optim_wrapper = dict(
    type="OptimWrapper", optimizer=dict(type="SGD", lr=5e-2, momentum=0.9, weight_decay=1e-4)
)
param_scheduler = dict(type="BAMPolyLR", by_epoch=False, power=0.9)
auto_scale_lr = dict(base_batch_size=8)
