"""This package's side of each row. Weights are random: time does not depend on them."""

import itertools
import statistics
import time

import numpy as np
import torch
from common import BATCH, DEVICE, FOLD_EPISODES, FOLD_IMAGES, command, everyday_example, seconds
from mmengine.hooks import Hook
from mmengine.optim import build_optim_wrapper
from mmengine.registry import init_default_scope
from PIL import Image

from mmfewshot_ext.apis import FewShotSegInferencer
from mmfewshot_ext.engine import FewShotRunner
from mmfewshot_ext.engine.checkpoints.checkpoint import write_checkpoint
from mmfewshot_ext.engine.config.catalog import load_config
from mmfewshot_ext.engine.config.settings import build_dataset, model_config
from mmfewshot_ext.registry import MODELS

BAM, RELATION = "bam_r50-released_pascal-5i", "relation-net_conv4_mini-imagenet"
DBAM_OPTIONS = {"model.ensemble.attention.type": "SEMAttention", "model.loss_pfom.type": "PFOMLoss"}


def parts(name, root, split, **options):
    init_default_scope("mmfewshot_ext")
    cfg = load_config(name, dict(data_root=str(root), skip_rare_classes=True, **options))
    dataset = build_dataset(cfg, cfg[f"{split}_dataloader"].dataset, split == "test")
    return cfg, MODELS.build(model_config(cfg)), dataset


def _checkpoint(name, root, data):
    _, model, dataset = parts(name, root, "train")
    path = data.scratch / f"{name}.pth"
    write_checkpoint(path, {"state_dict": model.state_dict()}, dataset.provenance)
    return path


def _fold_test(data, shots):
    """`tools/test.py` on 30 images, with the fold's episodes per image, scaled to the fold."""
    members = parts(BAM, data.voc, "test")[2].sampler.members
    images = sorted({image for each in members.values() for image in each[:6]})
    root = data.scratch / f"voc_{shots}"
    (root / "ImageSets/Segmentation").mkdir(parents=True)
    (root / "ImageSets/Segmentation/val.txt").write_text("\n".join(images))
    for folder in ("JPEGImages", "SegmentationClass"):
        (root / folder).symlink_to(data.voc.resolve() / folder)
    line = "test", BAM, _checkpoint(BAM, data.voc, data), "--work-dir", root
    options = dict(data_root=root, num_seeds=1)
    share = len(images) / FOLD_IMAGES
    start_up, _ = command(*line, num_episodes=1, **options)
    total, _ = command(*line, num_episodes=round(share * FOLD_EPISODES), num_shots=shots, **options)
    return start_up + (total - start_up) / share


def fold_test_1shot(data):
    return _fold_test(data, 1)


def fold_test_5shot(data):
    return _fold_test(data, 5)


def _episodes(data, support_is_encoded):
    """Through the inferencer, from the files to the mask, on a fold's first episodes."""
    segment = FewShotSegInferencer(BAM, _checkpoint(BAM, data.voc, data))
    dataset, times = parts(BAM, data.voc, "test")[2], []
    for index in range(9):  # the first warms up
        episode = dataset.episode(0, index)
        (class_id, shot), (_, query) = episode.supports[0], episode.queries[0]
        mask = dataset.reader.mask(shot, class_id) == 1
        start = time.perf_counter()
        support = segment.encode_support([dataset.reader.files(shot)[0]], [mask])
        start = time.perf_counter() if support_is_encoded else start
        segment(dataset.reader.files(query)[0], support)
        times.append(time.perf_counter() - start)
    return np.mean(times[1:])


def further_query(data):
    return _episodes(data, True)


def episode(data):
    return _episodes(data, False)


def training_step(name, data, **options):
    cfg, model, dataset = parts(name, data.voc, "train", **options)
    if data.amp:
        cfg.optim_wrapper.type = "AmpOptimWrapper"
    optimizer = build_optim_wrapper(model.to(DEVICE).train(), cfg.optim_wrapper)
    batches = itertools.cycle(
        [dataset.collate([dataset[0, BATCH * i + j] for j in range(BATCH)]) for i in range(4)]
    )
    step = torch.compile(model.train_step) if data.compile else model.train_step
    return seconds(lambda: step(next(batches), optimizer))


def stage_2_step(data):
    return training_step(BAM, data)


def dbam_step(data):
    return training_step(BAM, data, **DBAM_OPTIONS)


def stage_1_step(data):
    return training_step("pspnet_r50-released_pascal-5i", data)


def _epoch(dataset, number):
    """The seconds that each episode of an epoch takes to load."""
    start = time.perf_counter()
    for index in range(number * len(dataset), (number + 1) * len(dataset)):
        dataset[0, index]
    return (time.perf_counter() - start) / len(dataset)


def loading(data):
    """Once the decoded images are in memory."""
    dataset = parts(BAM, data.voc, "train")[2]
    return [_epoch(dataset, number) for number in range(5)][-1]


def loading_first_epoch(data):
    """From the files, while the store of decoded images fills."""
    return statistics.median(_epoch(parts(BAM, data.voc, "train")[2], 0) for _ in range(3))


def relation_training(data):
    """Through the runner, with its hooks and workers, from before any image is in the store."""
    times = []

    class Clock(Hook):
        def after_train_iter(self, runner, **_):
            times.append(time.perf_counter())

    options = dict(data_root=str(data.mini), work_dir=str(data.scratch), log_level="ERROR")
    steps = 400 if DEVICE == "cuda" else 25
    options.update({"train_cfg.max_iters": steps, "val_cfg": None, "val_dataloader": None})
    if data.amp:
        options["optim_wrapper.type"] = "AmpOptimWrapper"
    if data.compile:
        options["compile"] = True
    runner = FewShotRunner.from_cfg(load_config(RELATION, dict(options, val_evaluator=None)))
    runner.register_hook(Clock())
    runner.train()
    return np.mean(np.diff(times)[steps // 6 :])


def classification_test(data):
    checkpoint = _checkpoint(RELATION, data.mini, data)
    return command("test", RELATION, checkpoint, "--work-dir", data.scratch, data_root=data.mini)[0]


def default_query(data):
    """Through the inferencer, from the file to the mask."""
    segment = FewShotSegInferencer()
    example, mask = everyday_example(data.voc)
    support = segment.encode_support([example], [mask])
    images = sorted((data.voc / "JPEGImages").iterdir())[:20]
    return seconds(lambda: segment(images, support=support), repeats=1) / 20


def one_query_command(data):
    """`segment` on one example and one query, from the start of the process to its end."""
    example, mask = everyday_example(data.voc)
    query = sorted((data.voc / "JPEGImages").iterdir())[1]
    Image.fromarray(mask).save(data.scratch / "mask.png")
    line = "segment", query, "--support", example, "--masks", data.scratch / "mask.png"
    return seconds(lambda: command(*line, "--out", data.scratch / "one_query", "--overwrite"))
