# An ordinary MMSegmentation config, trained on the results of docs/walkthrough.md.
_base_ = [
    "mmseg::_base_/models/fpn_r50.py",
    "mmseg::_base_/schedules/schedule_20k.py",
    "mmseg::_base_/default_runtime.py",
]

classes = ["background", "coin"]  # in the order of the labels that `segment` printed
crop_size = (64, 64)
steps = 300

# Semantic FPN on a narrow ResNet-18, which trains from nothing in a minute on a CPU.
model = dict(
    data_preprocessor=dict(size=crop_size),
    pretrained=None,
    backbone=dict(depth=18, stem_channels=16, base_channels=16),
    neck=dict(in_channels=[16, 32, 64, 128], out_channels=32),
    decode_head=dict(in_channels=[32] * 4, channels=32, num_classes=len(classes)),
)
images = dict(type="BaseSegDataset", metainfo=dict(classes=classes), img_suffix=".png")
load = [dict(type="LoadImageFromFile"), dict(type="LoadAnnotations")]
pack = dict(type="PackSegInputs")

# The result folder is the folder of masks, as it is.
train_dataloader = dict(
    batch_size=8,
    sampler=dict(type="InfiniteSampler", shuffle=True),
    dataset=dict(
        **images,
        data_prefix=dict(img_path="coins/images", seg_map_path="round2"),
        pipeline=[
            *load,
            dict(type="RandomCrop", crop_size=crop_size),
            dict(type="RandomFlip", prob=0.5),
            dict(type="PhotoMetricDistortion"),
            pack,
        ],
    ),
)
# Score the model on masks that `segment` did not draw.
val_dataloader = test_dataloader = dict(
    batch_size=1,
    sampler=dict(type="DefaultSampler", shuffle=False),
    dataset=dict(
        **images,
        data_prefix=dict(img_path="coins/examples", seg_map_path="coins/masks"),
        pipeline=[*load, pack],
    ),
)
val_evaluator = test_evaluator = dict(type="IoUMetric")

train_cfg = dict(max_iters=steps, val_interval=steps)
param_scheduler = [dict(type="PolyLR", power=0.9, end=steps, by_epoch=False)]
