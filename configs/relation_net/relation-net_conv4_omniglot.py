# C-SAM's recipe and budget, without its attention and its extra layer.
_base_ = "../csam/csam_conv4_omniglot.py"

model = dict(backbone=dict(attention=None), head=dict(attention=None, fc_channels=(8,)))
