# Cosine to each class's mean vector. DINOv2's pretraining data includes ImageNet.
_base_ = "../_base_/datasets/mini-imagenet.py"

model = dict(
    type="FewShotClassifier",
    backbone=dict(
        type="TimmViT",
        model_name="vit_small_patch14_dinov2.lvd142m",
        img_size=224,
        out_type="vector",
        pretrained=True,
        frozen=True,
    ),
    head=dict(type="PrototypicalHead", metric="cosine", scale=20.0),
)

test_dataloader = dict(dataset=dict(pipeline=[dict(type="Stretch", size=224)]))
train_dataloader = val_dataloader = val_cfg = val_evaluator = None
