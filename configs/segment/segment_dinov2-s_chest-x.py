_base_ = "segment_dinov2-s_deepglobe.py"

reader = dict(type="ChestXray")
data_root = "data/LungSegmentation"
