model = dict(
    type="DenseMatchingSegmentor",
    backbone=dict(
        type="TimmViT",
        model_name="vit_small_patch14_dinov2.lvd142m",
        img_size=448,
        pretrained=True,
        frozen=True,
    ),
    threshold=0.5,
)
