model = dict(
    type="FewShotClassifier",
    backbone=dict(
        type="ViTStatistics",
        model_name="vit_small_patch14_dinov2.lvd142m",
        img_size=224,
        depths=(3 / 12, 6 / 12, 9 / 12, 1),
        pretrained=True,
        frozen=True,
    ),
    head=dict(type="FittedLinearHead"),
)
