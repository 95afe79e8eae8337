# The default classifier on a benchmark. DINOv2's pretraining data includes ImageNet.
_base_ = ["../_base_/models/dinov2-s_cls.py", "../_base_/datasets/mini-imagenet.py"]

test_dataloader = dict(dataset=dict(pipeline=[dict(type="Stretch", size=224)]))
train_dataloader = val_dataloader = val_cfg = val_evaluator = None
