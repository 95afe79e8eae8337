_base_ = "segment_dinov2-s_pascal-5i.py"

reader = dict(type="Coco20i", contiguous=False)
data_root = "data/coco"
