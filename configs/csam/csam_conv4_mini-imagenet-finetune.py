# Step 2 of the shipped weights: episodes train the head and the encoder's last two blocks.
_base_ = ["../_base_/models/csam_conv4.py", "../_base_/datasets/mini-imagenet.py"]

_encoder = "work_dirs/csam_conv4_mini-imagenet-pretrain"
model = dict(
    backbone=dict(
        frozen_blocks=2, init_cfg=dict(type="Pretrained", checkpoint=_encoder, prefix="backbone.")
    ),
    head=dict(loss=dict(type="BCEWithLogitsLoss"), loss_on_logits=True),
)

# Zooming blurs an image a little, so half of the images stay as sharp as they are in a test.
_flip = dict(type="RandomWarp", size=84, rotate_prob=0, blur_prob=0)
_flip_or_zoom = dict(type="RandomChoice", transforms=[_flip, dict(_flip, scale=(1.0, 1.3))])
# Training on three shots gives one set of weights that serves both one shot and five.
train_dataloader = dict(dataset=dict(num_shots=3, augmentation=[_flip_or_zoom]))
train_ways = 12
train_queries = (4, 4)

train_cfg = dict(type="FewShotTrainLoop", max_iters=10_000, val_interval=2500)
optim_wrapper = dict(
    type="OptimWrapper",
    optimizer=dict(type="MuonWithAdam", lr=4e-3, weight_decay=0.05),
    paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=0.5))),
)
param_scheduler = dict(type="CosineAnnealingLR", by_epoch=False)
custom_hooks = [dict(type="FreezeNormHook", begin=0.8)]
