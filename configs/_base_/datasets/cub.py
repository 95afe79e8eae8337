_base_ = "../tasks/validated_classification.py"

reader = dict(type="CUB")
data_root = "data/CUB_200_2011"
