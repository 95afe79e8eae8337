_base_ = "dbam_r50_pascal-5i-to-deepglobe.py"

reader = dict(type="ISIC2018", num_classes=3)
data_root = "data/ISIC"
