_base_ = "pspnet_r50_pascal-5i.py"

reader = dict(type="Coco20i", contiguous=False)
data_root = "data/coco"
model = dict(decode_head=dict(num_classes=61))
train_cfg = dict(max_epochs=20)
