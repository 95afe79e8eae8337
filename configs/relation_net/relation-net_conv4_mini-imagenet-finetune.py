# Step 2 of C-SAM's recipe, without its attention and its extra layer.
_base_ = "../csam/csam_conv4_mini-imagenet-finetune.py"

_encoder = "work_dirs/relation-net_conv4_mini-imagenet-pretrain"
model = dict(
    backbone=dict(attention=None, init_cfg=dict(checkpoint=_encoder)),
    head=dict(attention=None, fc_channels=(8,)),
)
