_base_ = "dbam_r50_pascal-5i.py"

base_config = "pspnet_vgg16_pascal-5i"
model = dict(
    backbone=dict(type="TimmVGG", model_name="vgg16_bn.tv_in1k"),
    base_learner=dict(in_channels=512, channels=128),
    meta_decoder=dict(in_channels=512 + 256),
    ensemble=dict(in_channels=256),
)
