"""Draw training episodes as the model gets them, after augmentation."""

import argparse
from pathlib import Path

from mmfewshot_ext.errors import FewShotError

from .options import add_config


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    parser.add_argument(
        "--out", default="work_dirs/browse", metavar="DIR", help="where the pictures go"
    )
    parser.add_argument("--count", type=int, default=16, help="how many to draw")


def run(args: argparse.Namespace) -> None:
    from mmfewshot_ext.engine.config.catalog import load_config
    from mmfewshot_ext.engine.config.checked_config import checked_config
    from mmfewshot_ext.engine.config.settings import build_dataset, is_stage_1
    from mmfewshot_ext.visualization.drawing import write_picture
    from mmfewshot_ext.visualization.episodes import draw_label_maps, draw_training_episode

    cfg = load_config(args.config, args.cfg_options)
    checked_config(cfg)
    if not cfg.get("train_dataloader"):
        raise FewShotError(f"{cfg.filename} has no training data")
    dataset = build_dataset(cfg, cfg.train_dataloader.dataset, testing=False)
    for index in range(args.count):
        sample = dataset[cfg.randomness.seed or 0, index]
        if is_stage_1(cfg):
            labels = sample["data_samples"].gt_sem_seg.data[0].numpy()
            picture = draw_label_maps(sample["inputs"].permute(1, 2, 0).numpy(), {"labels": labels})
        else:
            picture = draw_training_episode(sample)
        write_picture(Path(args.out, f"{index:04}.png"), picture)
    print(f"Pictures: {args.out}")
