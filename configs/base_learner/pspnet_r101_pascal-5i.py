_base_ = "pspnet_r50_pascal-5i.py"

model = dict(backbone=dict(model_name="resnet101.tv_in1k"))
