_base_ = "../base_learner/pspnet_r18_pascal-5i-quick.py"

reader = dict(type="ShapeScenes")

model = dict(
    backbone=dict(
        model_name="resnet10t",
        channels=(16, 32, 48, 48),
        stem_width=8,
        output_stride=8,
        pretrained=False,
        frozen=False,
    ),
    decode_head=dict(in_channels=48, channels=32),
)

_crop = dict(type="RandomWarp", size=97, blur_prob=0)
train_dataloader = dict(batch_size=8, num_workers=0, dataset=dict(pipeline=[_crop]))
test_pipeline = [_base_.test_pipeline[0], dict(type="Letterbox", size=97), _base_.test_pipeline[2]]
test_dataloader = dict(num_workers=0, dataset=dict(pipeline=test_pipeline))

train_cfg = dict(max_iters=300)
optim_wrapper = dict(optimizer=dict(lr=5e-3), paramwise_cfg=None)
auto_scale_lr = dict(base_batch_size=8)
