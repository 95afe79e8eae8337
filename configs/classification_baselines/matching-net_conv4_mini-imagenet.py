# The LSTMs are as wide as the features, so the 5 x 5 map is averaged first.
_base_ = "../protonet/protonet_conv4_mini-imagenet.py"

model = dict(
    neck=dict(type="mmpretrain.GlobalAveragePooling"),
    head=dict(type="MatchingHead", in_channels=64),
)
