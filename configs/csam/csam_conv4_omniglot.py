# The recipe of the shipped weights.
_base_ = [
    "../_base_/models/csam_conv4.py",
    "../_base_/datasets/omniglot.py",
    "../_base_/schedules/adam_short.py",
]

model = dict(
    data_preprocessor=dict(mean=[235.0], std=[60.0]),
    backbone=dict(in_channels=1),
    head=dict(feature_size=5, padding=1),
)

train_cfg = dict(max_iters=12_000)
train_ways = 20
train_queries = (4, 4)
_jitter = dict(
    type="RandomWarp",
    size=28,
    scale=(0.9, 1.1),
    shift=2,
    rotate_prob=1,
    flip_prob=0,
    blur_prob=0,
    pad_value=[255],
)
train_dataloader = dict(dataset=dict(augmentation=[_jitter]))
