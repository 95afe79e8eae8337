_base_ = "../dbam/dbam_r18_pascal-5i-quick.py"

reader = dict(type="ShapeScenes")
base_config = "pspnet_shapes"
min_pixels = 100
num_episodes = 200

model = dict(
    backbone=dict(model_name="resnet10t", channels=(16, 32, 48, 48), stem_width=8, output_stride=8),
    base_learner=dict(in_channels=48, channels=32),
    mid_indices=(1, 2),
    meta_decoder=dict(in_channels=16 + 32, channels=24, feature_dropout=0.0),
    ensemble=dict(in_channels=32),
)

_crop = dict(type="RandomWarp", size=97, blur_prob=0)
train_dataloader = dict(batch_size=4, num_workers=0, dataset=dict(pipeline=[_crop]))
test_dataloader = dict(num_workers=0, dataset=dict(pipeline=[dict(type="Letterbox", size=97)]))

train_cfg = dict(max_iters=800)
# This base learner has seen no novel shape, and takes each for a base class of a near colour.
# A slow ensemble does not come to trust it.
optim_wrapper = dict(
    optimizer=dict(lr=3e-3), paramwise_cfg=dict(custom_keys=dict(ensemble=dict(lr_mult=0.1)))
)
