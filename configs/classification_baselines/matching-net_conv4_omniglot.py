_base_ = "../protonet/protonet_conv4_omniglot.py"

model = dict(head=dict(type="MatchingHead", in_channels=64))
