# For the authors' weights: see `mmfewshot-ext convert bam`.
_base_ = "bam_r50_pascal-5i.py"

base_config = None  # convert their stage 1, and give it as `base_checkpoint`
model = dict(backbone=dict(_delete_=True, type="DeepStemResNet", depth=50))
