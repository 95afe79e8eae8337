# Stage 2: training on episodes of the base classes.
_base_ = "segmentation_test.py"

base_checkpoint = None  # by default, the last checkpoint in the work folder of `base_config`
drop_novel_images = True

train_dataloader = dict(
    batch_size=8,  # over all processes
    num_workers=4,
    dataset=dict(
        type="SegEpisodeDataset",
        split="train",
        pipeline=[dict(type="RandomWarp", size=473, scale=(0.9, 1.1), keep_object=0.85)],
    ),
)
# The benchmarks have no validation classes: this watches the novel ones, and selects nothing.
val_dataloader = dict(num_workers=2, dataset=dict(_base_.test_dataloader.dataset, split="val"))
val_cfg = dict(type="EpisodeValLoop")
val_evaluator = dict(type="EpisodeIoU")
