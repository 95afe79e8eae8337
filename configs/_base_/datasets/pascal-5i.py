reader = dict(type="Pascal5i")
data_root = "data/VOCdevkit/VOC2012"
fold = 0
