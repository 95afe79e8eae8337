# The schedule is the one that the authors give for ResNet-101.
_base_ = "pfenet_r50_pascal-5i.py"

reader = dict(type="Coco20i", contiguous=False)
data_root = "data/coco"

model = dict(meta_decoder=dict(grids=(1.0, 0.5, 0.25, 0.125)))

_crop = dict(type="RandomWarp", size=641, scale=(0.8, 1.25), keep_object=0.85)
train_dataloader = dict(batch_size=32, dataset=dict(pipeline=[_crop]))
test_dataloader = dict(dataset=dict(pipeline=[dict(type="Letterbox", size=641)]))
val_dataloader = test_dataloader
train_cfg = dict(max_epochs=50)
optim_wrapper = dict(optimizer=dict(lr=0.2))
auto_scale_lr = dict(base_batch_size=32)
