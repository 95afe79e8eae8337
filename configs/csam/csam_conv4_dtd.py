_base_ = [
    "../_base_/models/csam_conv4.py",
    "../_base_/datasets/dtd.py",
    "../_base_/schedules/adam_500k.py",
]
