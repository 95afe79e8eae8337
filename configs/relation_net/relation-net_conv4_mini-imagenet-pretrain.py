# Step 1 of C-SAM's recipe, without its attention.
_base_ = "../csam/csam_conv4_mini-imagenet-pretrain.py"

model = dict(backbone=dict(attention=None))
