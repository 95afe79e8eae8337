_base_ = "dbam_r50_pascal-5i-to-deepglobe.py"

reader = dict(type="ChestXray")
data_root = "data/LungSegmentation"
