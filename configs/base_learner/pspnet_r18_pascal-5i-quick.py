# For a CPU and a few hundred images: only the head is trained.
_base_ = "pspnet_r50_pascal-5i.py"

model = dict(
    backbone=dict(model_name="resnet18.tv_in1k", output_stride=16, frozen=True),
    decode_head=dict(in_channels=512, channels=128),
)

_crop = dict(type="RandomWarp", size=225, scale=(0.8, 1.5), fit=True, blur_prob=0)
train_dataloader = dict(batch_size=12, num_workers=1, dataset=dict(pipeline=[_crop]))
test_pipeline = [_base_.test_pipeline[0], dict(type="Letterbox", size=225), _base_.test_pipeline[2]]
test_dataloader = dict(dataset=dict(pipeline=test_pipeline))
val_cfg = val_dataloader = val_evaluator = None

train_cfg = dict(max_epochs=None, max_iters=300)
optim_wrapper = dict(optimizer=dict(_delete_=True, type="AdamW", lr=2e-3, weight_decay=0.05))
param_scheduler = dict(type="PolyLR")
