# For testing the BAM authors' stage 1: see `mmfewshot-ext convert pspnet`.
_base_ = "pspnet_r50_pascal-5i.py"

model = dict(backbone=dict(_delete_=True, type="mmfewshot_ext.DeepStemResNet", depth=50))
