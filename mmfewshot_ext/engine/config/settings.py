"""Settings: top-level keys of a config that reach every part of it.

mmengine merges ``--cfg-options fold=2`` after nested dicts have copied the old value. So nested
configs do not mention settings: each is given to the components whose constructors name it. A
value written in a nested config wins.
"""

import copy
from collections.abc import Mapping
from typing import Any

from mmengine.config import Config
from mmengine.registry import Registry

from mmfewshot_ext.datasets import BaseClassDataset
from mmfewshot_ext.datasets.readers import Reader, SegReader
from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.registry import DATASETS, MODELS, SCOPE, component_class, constructor_parameters

COUNTS = ("num_shots", "num_ways", "num_queries", "train_ways", "num_episodes", "num_seeds")
SWITCHES = (
    *("drop_novel_images", "skip_rare_classes", "hold_out", "transductive"),
    "trust_base_checkpoint",
)
PATHS = ("data_root", "episode_file", "save_episodes", "base_checkpoint")
AMOUNTS = ("min_pixels", "cache_gb", "store_gb")
SETTINGS = (*COUNTS, *SWITCHES, *PATHS, *AMOUNTS, "fold", "train_queries")
TEST_ONLY = ("episode_file", "save_episodes", "num_seeds")
TOOLBOXES = ("mmseg", "mmpretrain")


def settings_of(cfg: Config, testing: bool = True) -> dict[str, Any]:
    """The settings that a config has. Some are for the test alone, and not for validation."""
    keys = [key for key in SETTINGS if cfg.get(key) is not None]
    values = {key: str(cfg[key]) if key in PATHS else cfg[key] for key in keys}
    return {key: value for key, value in values.items() if testing or key not in TEST_ONLY}


def with_settings(component: Mapping, registry: Registry, settings: Mapping) -> dict[str, Any]:
    """A component's config, with the settings that its constructor names."""
    names = constructor_parameters(component_class(component, registry))
    return {**{key: value for key, value in settings.items() if key in names}, **component}


def is_kind(config: Mapping | None, registry: Registry, base: type) -> bool:
    """Whether a config describes a subclass of ``base``."""
    cls = component_class(config or {}, registry)
    return isinstance(cls, type) and issubclass(cls, base)


def is_stage_1(cfg: Config) -> bool:
    """Whether a config trains or tests a base learner."""
    loaders = filter(None, map(cfg.get, ("train_dataloader", "test_dataloader")))
    return any(is_kind(loader.get("dataset"), DATASETS, BaseClassDataset) for loader in loaders)


def reader_config(cfg: Config, testing: bool) -> dict[str, Any]:
    """``train_reader``, in a config that crosses domains, serves all but the test."""
    reader = cfg.reader if testing else cfg.get("train_reader") or cfg.reader
    return with_settings(reader, DATASETS, settings_of(cfg))


def dataset_config(cfg: Config, dataset: Mapping, testing: bool) -> dict[str, Any]:
    """A dataset's config, with its reader and its settings."""
    settings = settings_of(cfg, testing) | {"reader": reader_config(cfg, testing)}
    return with_settings(dataset, DATASETS, settings)


def build_reader(cfg: Config, testing: bool) -> Reader:
    return DATASETS.build({"_scope_": SCOPE, **reader_config(cfg, testing)})


def build_dataset(cfg: Config, dataset: Mapping, testing: bool) -> Any:
    return DATASETS.build({"_scope_": SCOPE, **dataset_config(cfg, dataset, testing)})


def model_config(cfg: Config) -> dict[str, Any]:
    """The model's config with its settings, and any base learner as wide as the base classes."""
    model = with_settings(copy.deepcopy(cfg.model), MODELS, settings_of(cfg))
    if cfg.get("data_preprocessor"):
        model.setdefault("data_preprocessor", cfg.data_preprocessor)
    for part in model.values():
        # A prefix does not tell mmengine where to look for the part's own parts.
        if isinstance(part, dict) and str(part.get("type")).partition(".")[0] in TOOLBOXES:
            part.setdefault("_scope_", part["type"].partition(".")[0])
    for head in base_learners(cfg, model):
        reader = build_reader(cfg, testing=False)
        if not isinstance(reader, SegReader):
            raise FewShotError(f"reader is {reader}, but this model needs segmentation data")
        head["num_classes"] = len(reader.base_ids) + 1
    return model


def base_learners(cfg: Config, model: Mapping[str, Any]) -> list[dict[str, Any]]:
    """The configs of the heads that predict the base classes, in either stage."""
    if "reader" not in cfg:
        return []
    parts = getattr(component_class(model, MODELS), "stage_1_parts", {})
    keys = [key for key, origin in parts.items() if origin == "decode_head"]
    keys += ["decode_head", "auxiliary_head"] if is_stage_1(cfg) else []
    heads = [model[key] for key in keys if model.get(key)]
    return [head for each in heads for head in (each if isinstance(each, list) else [each])]
