_base_ = "dinov2-s_pascal-5i.py"

reader = dict(type="FSS1000", all_classes=False)
data_root = "data/FSS-1000"
fold = None
min_pixels = 1
