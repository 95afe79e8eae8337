_base_ = "segment_dinov2-s_isic.py"

reader = dict(num_classes=1)
