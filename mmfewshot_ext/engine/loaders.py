"""Data loaders from the ``*_dataloader`` configs."""

import os
from collections.abc import Mapping
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset

# What upstream's tools add to a config, and what the loops decide for themselves.
_DECIDED = ("dataset", "batch_size", "collate_fn", "persistent_workers", "sampler")


def make_loader(cfg: Mapping[str, Any], dataset: Dataset, **options: Any) -> DataLoader:
    """A loader that draws nothing from the global generator, and has no more workers than cores."""
    options = {**{key: value for key, value in cfg.items() if key not in _DECIDED}, **options}
    options["num_workers"] = min(options.get("num_workers", 0), os.cpu_count() or 1)
    options["pin_memory"] = options.get("pin_memory", True) and torch.cuda.is_available()
    return DataLoader(dataset, generator=torch.Generator(), **options)
