_base_ = "../_base_/tasks/shapes_segmentation.py"

model = dict(
    type="MetaLearner",
    backbone=dict(type="TimmResNet"),
    mid_indices=(1, 2),
    meta_decoder=dict(
        type="PFENetDecoder",
        in_channels=16 + 32,
        channels=24,
        grids=(25, 13, 6),
        feature_dropout=0.0,
    ),
)
