_base_ = [
    "../_base_/models/csam_conv4.py",
    "../_base_/datasets/mini-imagenet.py",
    "../_base_/schedules/adam_short.py",
]

train_queries = (5, 5)
