_base_ = "dbam_r18_pascal-5i-quick.py"

base_config = "pspnet_dinov2-s_pascal-5i-quick"

model = dict(
    backbone=dict(
        _delete_=True,
        type="TimmViT",
        model_name="vit_small_patch14_dinov2.lvd142m",
        img_size=224,
        out_indices=(2, 8, 10, 11),
    ),
    base_learner=dict(in_channels=384),
    mid_indices=(2, 1),
    meta_decoder=dict(in_channels=2 * 384),
    psi_index=0,
    ensemble=dict(in_channels=384),
)

_crop = dict(_base_.train_dataloader.dataset.pipeline[0], size=224)
train_dataloader = dict(dataset=dict(pipeline=[_crop]))
test_dataloader = dict(dataset=dict(pipeline=[dict(type="Letterbox", size=350)]))
