# The authors' rules on COCO, where they choose an episode's class before its images.
_base_ = "hsnet_r50-released_pascal-5i.py"

reader = dict(type="Coco20i", contiguous=False)
data_root = "data/coco"

_classes = dict(min_grid_points=0, cycle="classes")
test_dataloader = dict(dataset=_classes)
val_dataloader = test_dataloader
train_dataloader = dict(batch_size=40, dataset=_classes)
train_cfg = dict(max_epochs=50)  # as for the other methods; the authors fix no length
auto_scale_lr = dict(base_batch_size=40)
