_base_ = "relation-net_conv4.py"

model = dict(
    backbone=dict(attention=dict(type="CSAMNeck"), attention_blocks=(1, 2)),
    head=dict(attention=dict(type="CSAMNeck"), num_convs=2, fc_channels=(64, 8)),
)
