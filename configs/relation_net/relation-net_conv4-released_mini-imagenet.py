# For the authors' weights: see `mmfewshot-ext convert relation-net`.
_base_ = "relation-net_conv4_mini-imagenet.py"

model = dict(
    data_preprocessor=dict(mean=[0.92206 * 255] * 3, std=[0.08426 * 255] * 3), sum_shots=True
)
