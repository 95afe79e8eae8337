# PATNet's cross-domain benchmark.
_base_ = ["../_base_/models/dinov2-s_fitted.py", "../_base_/tasks/segmentation_test.py"]

reader = dict(type="Deepglobe")
data_root = "data/Deepglobe"
num_episodes = 600
num_seeds = 1
min_pixels = 1
test_dataloader = dict(dataset=dict(cycle="classes", pipeline=[]))
