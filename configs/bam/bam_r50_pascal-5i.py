_base_ = [
    "../_base_/models/bam_r50.py",
    "../_base_/tasks/segmentation.py",
    "../_base_/datasets/pascal-5i.py",
    "../_base_/schedules/sgd_poly.py",
]

base_config = "pspnet_r50_pascal-5i"
