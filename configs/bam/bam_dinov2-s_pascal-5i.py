# BAM on frozen DINOv2-S, in a recipe of our own for a few hundred images: see docs/differences.md.
_base_ = "bam_r18_pascal-5i-quick.py"

base_config = "pspnet_dinov2-s_pascal-5i"

model = dict(
    backbone=dict(
        _delete_=True,
        type="TimmViT",
        model_name="vit_small_patch14_dinov2.lvd142m",
        img_size=448,
        out_indices=(2, 11),
    ),
    base_learner=dict(in_channels=384, channels=32, align_corners=False),
    meta_learner=dict(type="MetaLearner", align_corners=False),
    prior=dict(type="MatchingPrior", in_channels=384),
    mid_indices=(1,),
    meta_decoder=dict(
        in_channels=384,
        channels=16,
        feature_dropout=0.3,
        feature_scale=0.1,
        prior_channels=2,
        corrects_prior=True,
    ),
    psi_index=0,
    ensemble=dict(in_channels=384),
    loss_decode=[dict(type="MaskCrossEntropy"), dict(type="SoftIoULoss", loss_weight=2.0)],
    # A support of one of the base classes must not be suppressed, on this dataset or on another.
    recognise_base_classes=True,
)

_view = [
    dict(type="Stretch", size=448),
    dict(type="RandomWarp", size=448, scale=(1.0, 1.3), rotate_prob=0, blur_prob=0),
]
train_dataloader = dict(dataset=dict(pipeline=_view, num_views=3, absent_share=0.05))
test_dataloader = dict(dataset=dict(pipeline=[dict(type="Stretch", size=448)]))

train_cfg = dict(max_iters=150)
# The ensemble's logits start as probabilities, so its scale `g` has far to go.
_rates = {
    "ensemble.g": dict(lr_mult=200, decay_mult=0),
    "ensemble.c": dict(lr_mult=10, decay_mult=0),
}
optim_wrapper = dict(optimizer=dict(lr=1e-3), paramwise_cfg=dict(custom_keys=_rates))
