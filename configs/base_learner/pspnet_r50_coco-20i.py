_base_ = "pspnet_r50_pascal-5i.py"

reader = dict(type="Coco20i", contiguous=False)
data_root = "data/coco"
model = dict(decode_head=dict(num_classes=61))
train_cfg = dict(max_epochs=20)
# On this dataset, BAM's code trains the backbone at the head's rate.
optim_wrapper = dict(paramwise_cfg=dict(custom_keys=dict(backbone=dict(lr_mult=1.0))))
