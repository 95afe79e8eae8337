# C-SAM's recipe and budget, with ProtoNet's network.
_base_ = "../csam/csam_conv4_omniglot.py"

model = dict(
    backbone=dict(attention=None, paddings=(1, 1, 1, 1), pool_blocks=(1, 2, 3, 4)),
    head=dict(_delete_=True, type="PrototypicalHead"),
)
