# Step 1 of the shipped weights: the encoder as an ordinary classifier of the 64 training classes.
_base_ = ["../_base_/default_runtime.py"]

reader = dict(type="MiniImageNet")
data_root = "data/mini-imagenet"

model = dict(
    type="mmpretrain.ImageClassifier",
    data_preprocessor=dict(
        type="mmpretrain.ClsDataPreprocessor",
        mean=[123.675, 116.28, 103.53],
        std=[58.395, 57.12, 57.375],
        to_rgb=True,
    ),
    backbone=dict(type="mmfewshot_ext.Conv4", attention=dict(type="mmfewshot_ext.CSAMNeck")),
    neck=dict(type="mmpretrain.GlobalAveragePooling"),
    head=dict(
        type="mmpretrain.LinearClsHead",
        in_channels=64,
        num_classes=64,
        loss=dict(type="mmpretrain.CrossEntropyLoss"),
        cal_acc=True,
    ),
)

# A cell of the encoder sees only 26 pixels, so small crops teach it at a third of the cost.
_crop = dict(type="RandomWarp", size=50, scale=(0.65, 1.1), rotate_prob=0, blur_prob=0)
train_dataloader = dict(
    batch_size=64,
    num_workers=2,
    dataset=dict(type="ClsImageDataset", pipeline=[dict(type="Stretch", size=84), _crop]),
)
train_cfg = dict(type="FewShotTrainLoop", max_iters=14_400)  # 24 epochs
optim_wrapper = dict(
    type="OptimWrapper", optimizer=dict(type="MuonWithAdam", lr=5e-3, weight_decay=0.05)
)
param_scheduler = dict(type="CosineAnnealingLR", by_epoch=False)
