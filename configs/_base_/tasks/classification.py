_base_ = "../default_runtime.py"

num_ways = 5
num_shots = 1
num_queries = None  # of each class: 15 in testing, and `train_queries` in training
train_queries = (15, 10)  # with one shot, and with more
num_episodes = 600
transductive = False

_pipeline = [dict(type="Stretch", size=84)]
train_dataloader = dict(
    batch_size=1,  # episodes, over all processes
    num_workers=2,
    dataset=dict(type="ClsEpisodeDataset", split="train", pipeline=_pipeline),
)
test_dataloader = dict(
    num_workers=2, dataset=dict(type="ClsEpisodeDataset", split="test", pipeline=_pipeline)
)
test_cfg = dict(type="EpisodeTestLoop")
test_evaluator = dict(type="EpisodeAccuracy")
default_hooks = dict(logger=dict(interval=200))
