# For a CPU and a few hundred images.
_base_ = "bam_r50_pascal-5i.py"

base_config = "pspnet_r18_pascal-5i-quick"
skip_rare_classes = True
num_seeds = 1

model = dict(
    backbone=dict(model_name="resnet18.tv_in1k", output_stride=16),
    base_learner=dict(in_channels=512, channels=128),
    meta_decoder=dict(in_channels=256 + 128, channels=64, dilations=(2, 4, 6), feature_dropout=0.2),
    ensemble=dict(in_channels=128),
)

_crop = dict(type="RandomWarp", size=225, scale=(0.9, 1.3), fit=True, blur_prob=0, keep_object=0.85)
train_dataloader = dict(batch_size=4, num_workers=1, dataset=dict(pipeline=[_crop]))
test_dataloader = dict(dataset=dict(pipeline=[dict(type="Letterbox", size=353)]))
val_cfg = val_dataloader = val_evaluator = None

train_cfg = dict(max_epochs=None, max_iters=1000)
optim_wrapper = dict(optimizer=dict(_delete_=True, type="AdamW", lr=2e-3, weight_decay=0.05))
param_scheduler = dict(type="PolyLR")
auto_scale_lr = dict(base_batch_size=4)
