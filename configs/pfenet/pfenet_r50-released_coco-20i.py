# For a ResNet-50 that was trained with the authors' code and their COCO settings.
_base_ = "pfenet_r50-released_pascal-5i.py"

reader = dict(type="Coco20i", contiguous=False)
data_root = "data/coco"
num_episodes = 20_000

model = dict(meta_decoder=dict(grids=(1.0, 0.5, 0.25, 0.125)))
test_dataloader = dict(dataset=dict(pipeline=[dict(type="PFENetLetterbox", size=641)]))
