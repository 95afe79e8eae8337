# Both stages and the test on your own label maps: `img_dir/{train,val}`, `ann_dir/{train,val}`.
_base_ = "../configs/dbam/dbam_r18_pascal-5i-quick.py"

reader = dict(
    type="LabelMapFolders",  # or "CocoJSON"
    classes=["bolt", "nut", "washer", "screw", "rivet"],  # the labels 1, 2, ...
    novel_classes=["washer", "rivet"],
)
data_root = "data/parts"
