reader = dict(type="Coco20i", contiguous=False)
data_root = "data/coco"
fold = 0
