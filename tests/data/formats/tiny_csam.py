_base_ = "../../../configs/quickstart/csam_shapes.py"

num_episodes = 20
model = dict(backbone=dict(channels=8), head=dict(in_channels=8, channels=8, fc_channels=(8,)))
train_cfg = dict(max_iters=100)
optim_wrapper = dict(optimizer=dict(lr=1e-2))
