_base_ = "../tasks/validated_classification.py"

reader = dict(type="MiniImageNet")
data_root = "data/mini-imagenet"
