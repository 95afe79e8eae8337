# The authors' rules for training and testing. For their weights, see `mmfewshot-ext convert hsnet`.
_base_ = "hsnet_r50_pascal-5i.py"

min_pixels = 1
drop_novel_images = False
num_seeds = 1

_pairs = dict(min_grid_points=3, cycle="pairs")  # this rebuilds the authors' lists
_stretch = dict(type="HSNetStretch", size=400)
train_dataloader = dict(dataset=dict(_pairs, pipeline=[_stretch, dict(type="IgnoredAsBackground")]))
test_dataloader = dict(dataset=dict(_pairs, score_at_input_size=True, pipeline=[_stretch]))
val_dataloader = test_dataloader
