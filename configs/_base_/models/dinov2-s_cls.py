model = dict(
    type="FewShotClassifier",
    backbone=dict(
        type="ViTStatistics",
        model_name="vit_small_patch14_dinov2.lvd142m",
        img_size=224,
        out_indices=(2, 5, 8, 10, 11),
        pretrained=True,
        frozen=True,
    ),
    head=dict(type="FittedLinearHead"),
)
