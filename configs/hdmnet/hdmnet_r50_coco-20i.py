_base_ = "hdmnet_r50_pascal-5i.py"

reader = dict(type="Coco20i", contiguous=False)
data_root = "data/coco"
base_config = "pspnet_r50_coco-20i"
model = dict(base_learner=dict(num_classes=61))

_crop = dict(type="RandomWarp", size=633, scale=(0.8, 1.25), keep_object=0.85)
train_dataloader = dict(batch_size=6, dataset=dict(pipeline=[_crop]))
test_dataloader = dict(dataset=dict(pipeline=[dict(type="Letterbox", size=633)]))
val_dataloader = test_dataloader
train_cfg = dict(max_epochs=50)
auto_scale_lr = dict(base_batch_size=6)
