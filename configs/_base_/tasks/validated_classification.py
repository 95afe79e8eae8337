# For datasets that have validation classes.
_base_ = "classification.py"

val_dataloader = dict(num_workers=2, dataset=dict(_base_.test_dataloader.dataset, split="val"))
val_cfg = dict(type="EpisodeValLoop")
val_evaluator = dict(type="EpisodeAccuracy")
