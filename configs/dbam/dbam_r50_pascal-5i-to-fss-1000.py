_base_ = "dbam_r50_pascal-5i-to-deepglobe.py"

reader = dict(type="FSS1000", all_classes=False, size=400)
data_root = "data/FSS-1000"
num_episodes = 2400  # each image is the query once
test_dataloader = dict(dataset=dict(cycle="images"))
