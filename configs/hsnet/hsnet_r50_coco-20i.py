_base_ = "hsnet_r50_pascal-5i.py"

reader = dict(type="Coco20i", contiguous=False)
data_root = "data/coco"

train_dataloader = dict(batch_size=40)
train_cfg = dict(max_epochs=50)  # as for the other methods; the authors fix no length
auto_scale_lr = dict(base_batch_size=40)
