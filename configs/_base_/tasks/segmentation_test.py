# The test protocol of few-shot segmentation.
_base_ = "../default_runtime.py"

num_shots = 1
num_episodes = 1000  # for each seed
num_seeds = 5
min_pixels = 2048  # an image serves a class if it has this many pixels of it
skip_rare_classes = False

test_dataloader = dict(
    num_workers=2,
    dataset=dict(
        type="SegEpisodeDataset", split="test", pipeline=[dict(type="Letterbox", size=473)]
    ),
)
test_cfg = dict(type="EpisodeTestLoop")
test_evaluator = dict(type="EpisodeIoU")
