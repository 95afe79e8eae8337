_base_ = "segment_dinov2-s_deepglobe.py"

reader = dict(type="ISIC2018", num_classes=3)
data_root = "data/ISIC"
