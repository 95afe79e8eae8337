# Test this with a checkpoint of protonet_conv4_mini-imagenet.
_base_ = ["../_base_/models/protonet_conv4.py", "../_base_/datasets/mini-imagenet.py"]

model = dict(head=dict(type="SimpleShotHead", normalize=True))
train_dataloader = val_dataloader = val_cfg = val_evaluator = None
