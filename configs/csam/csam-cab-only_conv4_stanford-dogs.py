_base_ = "csam_conv4_stanford-dogs.py"

_attention = dict(spatial_attention=False)
model = dict(backbone=dict(attention=_attention), head=dict(attention=_attention))
