_base_ = "dbam_r50_pascal-5i.py"

base_config = "pspnet_r101_pascal-5i"
model = dict(backbone=dict(model_name="resnet101.tv_in1k"))
