# For testing the authors' weights: see `mmfewshot-ext convert pfenet`. It has no training, because
# the ImageNet weights of this backbone cannot be downloaded for you.
_base_ = ["../_base_/tasks/segmentation_test.py", "../_base_/datasets/pascal-5i.py"]

num_episodes = 5000
num_seeds = 1

model = dict(
    type="MetaLearner",
    backbone=dict(type="DeepStemResNet", depth=50),
    meta_decoder=dict(type="PFENetDecoder", in_channels=1024 + 512, grids=(60, 30, 15, 8)),
)

test_dataloader = dict(
    dataset=dict(small_queries=True, pipeline=[dict(type="PFENetLetterbox", size=473)])
)
