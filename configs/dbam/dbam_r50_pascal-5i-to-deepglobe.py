# PATNet's cross-domain benchmark. Its four configs share one training, on all of VOC's classes.
_base_ = "dbam_r50_pascal-5i.py"

train_reader = dict(type="PascalVOC", data_root=_base_.data_root)
fold = None
base_config = "pspnet_r50_pascal-voc"
# Some of FSS-1000's classes are among VOC's, and those must not be suppressed.
model = dict(base_learner=dict(num_classes=21), recognise_base_classes=True)
val_cfg = val_dataloader = val_evaluator = None

reader = dict(type="Deepglobe")
data_root = "data/Deepglobe"
num_episodes = 600
num_seeds = 1
_enlarged = dict(type="Letterbox", size=473, enlarge=True)
test_dataloader = dict(dataset=dict(min_pixels=1, cycle="classes", pipeline=[_enlarged]))
