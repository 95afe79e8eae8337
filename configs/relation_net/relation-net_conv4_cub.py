_base_ = [
    "../_base_/models/relation-net_conv4.py",
    "../_base_/datasets/cub.py",
    "../_base_/schedules/adam_500k.py",
]
