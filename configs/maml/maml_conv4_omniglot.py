# The paper's inner steps for five ways, with a schedule for one CPU core.
_base_ = "../_base_/datasets/omniglot.py"

model = dict(
    type="MAML",
    data_preprocessor=dict(mean=[235.0], std=[60.0]),
    backbone=dict(type="Conv4", in_channels=1, paddings=(1, 1, 1, 1), pool_blocks=(1, 2, 3, 4)),
    head=dict(type="MAMLHead", in_channels=64),
    inner_rate=0.4,
    train_steps=1,
    test_steps=3,
)

train_queries = (3, 3)
train_dataloader = dict(batch_size=4)
train_cfg = dict(type="FewShotTrainLoop", max_iters=4000)
optim_wrapper = dict(type="OptimWrapper", optimizer=dict(type="Adam", lr=2e-3))
param_scheduler = dict(type="CosineAnnealingLR", by_epoch=False)
auto_scale_lr = dict(base_batch_size=4)
