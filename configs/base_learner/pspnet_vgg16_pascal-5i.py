_base_ = "pspnet_r50_pascal-5i.py"

model = dict(
    backbone=dict(type="mmfewshot_ext.TimmVGG", model_name="vgg16_bn.tv_in1k"),
    decode_head=dict(in_channels=512, channels=128),
)
