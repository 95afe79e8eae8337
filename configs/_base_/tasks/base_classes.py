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
# mmseg's `inference_model` reads this too.
test_pipeline = [
    dict(type="LoadImageFromFile"),
    dict(type="Letterbox", size=473),
    dict(
        type="PackSegInputs",
        meta_keys=("img_path", "ori_shape", "img_shape", "pad_shape", "img_padding_size"),
    ),
]
test_dataloader = dict(
    batch_size=1,
    num_workers=2,
    dataset=dict(type="BaseClassDataset", split="val", pipeline=test_pipeline),
)
test_cfg = dict(type="ImageTestLoop")
test_evaluator = dict(type="mmseg.IoUMetric")

val_dataloader = test_dataloader
val_cfg = dict(type="ImageValLoop")
val_evaluator = test_evaluator
