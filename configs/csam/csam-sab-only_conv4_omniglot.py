_base_ = "csam_conv4_omniglot.py"

_attention = dict(channel_attention=False)
model = dict(backbone=dict(attention=_attention), head=dict(attention=_attention))
