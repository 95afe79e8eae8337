# For testing the authors' weights by their rules: see `mmfewshot-ext convert hdmnet`.
_base_ = [
    "../_base_/models/bam_r50.py",
    "../_base_/tasks/segmentation_test.py",
    "../_base_/datasets/pascal-5i.py",
]

num_seeds = 10

model = dict(
    backbone=dict(_delete_=True, type="DeepStemResNet", depth=50),
    meta_decoder=None,
    meta_learner=dict(type="HDMNet", in_channels=1024 + 512),
    ensemble=dict(type="HDMNetEnsemble"),
)

test_dataloader = dict(
    dataset=dict(small_queries=True, pipeline=[dict(type="HDMNetStretch", size=473)])
)
