model = dict(
    type="FittedSegmentor",
    backbone=dict(
        type="TimmViT",
        model_name="vit_small_patch14_dinov2.lvd142m",
        img_size=448,
        pretrained=True,
        frozen=True,
    ),
    size="auto",
    threshold=0.5,
)
