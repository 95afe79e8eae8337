# The paper's network, inner steps and schedule.
_base_ = "../_base_/datasets/mini-imagenet.py"

model = dict(
    type="MAML",
    backbone=dict(type="Conv4", channels=32, paddings=(1, 1, 1, 1), pool_blocks=(1, 2, 3, 4)),
    head=dict(type="MAMLHead", in_channels=32 * 5 * 5),
    inner_rate=0.01,
    train_steps=5,
    test_steps=10,
)

train_queries = (15, 15)
train_dataloader = dict(batch_size=4)
train_cfg = dict(type="FewShotTrainLoop", max_iters=60_000)
optim_wrapper = dict(type="OptimWrapper", optimizer=dict(type="Adam", lr=1e-3))
auto_scale_lr = dict(base_batch_size=4)
