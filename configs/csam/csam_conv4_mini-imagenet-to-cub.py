_base_ = "csam_conv4_mini-imagenet.py"

train_reader = dict(_base_.reader, data_root=_base_.data_root)
reader = dict(type="CUB")
data_root = "data/CUB_200_2011"
