_base_ = "pspnet_r18_pascal-5i-quick.py"

model = dict(
    backbone=dict(
        _delete_=True,
        type="mmfewshot_ext.TimmViT",
        model_name="vit_small_patch14_dinov2.lvd142m",
        img_size=224,
        out_indices=(2, 8, 10, 11),
        pretrained=True,
        frozen=True,
    ),
    decode_head=dict(in_channels=384),
)

_crop = dict(_base_.train_dataloader.dataset.pipeline[0], size=224)
train_dataloader = dict(dataset=dict(pipeline=[_crop]))
test_pipeline = [_base_.test_pipeline[0], dict(type="Letterbox", size=224), _base_.test_pipeline[2]]
test_dataloader = dict(dataset=dict(pipeline=test_pipeline))
