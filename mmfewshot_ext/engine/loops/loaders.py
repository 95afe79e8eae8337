"""Data loaders from the ``*_dataloader`` configs."""

import os
from collections.abc import Mapping
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset

from mmfewshot_ext.errors import FewShotError

PASSED_ON = ("num_workers", "pin_memory", "prefetch_factor", "timeout", "multiprocessing_context")


def loader_config(loader: Mapping[str, Any], stage: str) -> dict[str, Any]:
    """A loader's config without the keys that say what our loops do anyway.

    The loops decide the order of episodes and how they are batched, so that results do not
    depend on workers or processes. A key that asks for anything else is refused.
    """
    training = stage == "train"
    kept = ["dataset", "batch_size", *PASSED_ON]
    if training:
        kept.append("num_batch_per_epoch")
    for key, value in loader.items():
        if key in kept or key == "persistent_workers" or value is None:
            continue
        name = str(value.get("type")).rpartition(".")[2] if isinstance(value, Mapping) else None
        if key == "sampler":
            usual = name in ("DefaultSampler", "InfiniteSampler")
            usual = usual and set(value) <= {"type", "_scope_", "shuffle", "round_up"}
            if usual and value.get("shuffle", True) == training:
                continue
            why = f"it must be DefaultSampler or InfiniteSampler, with only shuffle={training}"
        elif key == "collate_fn":
            if name in ("default_collate", "pseudo_collate"):  # upstream's tools add these
                continue
            why = "the dataset makes its own batches"
        elif key == "drop_last":
            if value == training:
                continue
            why = "a training batch is always full, and a test leaves nothing out"
        else:
            why = f"the keys of a loader are {', '.join(kept)}"
        raise FewShotError(f"{stage}_dataloader.{key} cannot take effect: {why}")
    return {key: value for key, value in loader.items() if key in kept}


def make_loader(cfg: Mapping[str, Any], dataset: Dataset, **options: Any) -> DataLoader:
    """A loader that draws nothing from the global generator, and has no more workers than cores."""
    options = {**{key: value for key, value in cfg.items() if key in PASSED_ON}, **options}
    options["num_workers"] = min(options.get("num_workers", 0), os.cpu_count() or 1)
    options["pin_memory"] = options.get("pin_memory", True) and torch.cuda.is_available()
    return DataLoader(dataset, generator=torch.Generator(), **options)
