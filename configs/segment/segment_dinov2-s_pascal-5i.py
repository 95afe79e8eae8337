_base_ = [
    "../_base_/models/dinov2-s_fitted.py",
    "../_base_/tasks/segmentation_test.py",
    "../_base_/datasets/pascal-5i.py",
]

test_dataloader = dict(dataset=dict(pipeline=[]))
