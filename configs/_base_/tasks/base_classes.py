# Stage 1: semantic segmentation of the base classes.
_base_ = "../default_runtime.py"

train_dataloader = dict(
    batch_size=12,  # over all processes
    num_workers=4,
    dataset=dict(
        type="BaseClassDataset",
        split="train",
        pipeline=[dict(type="RandomWarp", size=417, scale=(0.5, 2.0))],
    ),
)
test_dataloader = dict(
    batch_size=1,
    num_workers=2,
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(type="BaseClassDataset", split="val", pipeline=[dict(type="Letterbox", size=473)]),
)
test_cfg = dict(type="TestLoop")
test_evaluator = dict(type="mmseg.IoUMetric")

val_dataloader = test_dataloader
val_cfg = dict(type="ValLoop")
val_evaluator = test_evaluator
