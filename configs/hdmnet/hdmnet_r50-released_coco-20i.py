_base_ = "hdmnet_r50-released_pascal-5i.py"

reader = dict(type="Coco20i", contiguous=False)
data_root = "data/coco"
num_episodes = 10_000

model = dict(base_learner=dict(num_classes=61))
test_dataloader = dict(dataset=dict(pipeline=[dict(type="HDMNetStretch", size=633)]))
