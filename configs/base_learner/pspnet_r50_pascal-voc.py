# All twenty classes, for the cross-domain benchmark.
_base_ = "pspnet_r50_pascal-5i.py"

reader = dict(type="PascalVOC")
fold = None
model = dict(decode_head=dict(num_classes=21))
