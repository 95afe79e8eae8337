"""Settings: top-level keys of a config that reach every part of it.

mmengine merges ``--cfg-options fold=2`` after nested dicts have copied the old value. So nested
configs do not mention settings: each is passed to the components whose constructors name it,
when they are built. A value written in a nested config wins.
"""

import copy
import difflib
import inspect
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.registry import Registry
from mmengine.runner import Runner

from mmfewshot_ext.datasets.readers import Reader, SegReader
from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.registry import DATASETS, MODELS

COUNTS = ("num_shots", "num_ways", "num_queries", "train_ways", "num_episodes", "num_seeds")
SWITCHES = ("drop_novel_images", "skip_rare_classes", "hold_out", "transductive")
PATHS = ("data_root", "episode_file", "save_episodes", "base_checkpoint")
AMOUNTS = ("min_pixels", "cache_gb", "store_gb")
SETTINGS = (*COUNTS, *SWITCHES, *PATHS, *AMOUNTS, "fold", "train_queries")
TEST_ONLY = ("episode_file", "save_episodes", "num_seeds")
OTHER_KEYS = (
    *("reader", "train_reader", "base_config", "runner_type", "custom_imports", "compile"),
    *("sync_bn", "find_unused_parameters", "model_wrapper_cfg"),
    *("activation_checkpointing", "efficient_conv_bn_eval"),
    *inspect.signature(Runner.__init__).parameters,
)


def check_settings(cfg: Config) -> None:
    """Refuse values of the wrong kind, and options that nothing would read."""
    if cfg.filename and Path(cfg.filename).is_file():
        _check_changes(cfg, Config.fromfile(cfg.filename))
    batch_size = (cfg.get("train_dataloader") or {}).get("batch_size", 1)
    for key, value in (settings_of(cfg) | {"batch_size": batch_size}).items():
        if key in (*COUNTS, "batch_size") and (type(value) is not int or value < 1):
            raise FewShotError(f"{key} must be a whole number from 1, not {value!r}")
        if key in SWITCHES and value not in (True, False):
            raise FewShotError(f"{key} must be True or False, not {value!r}")
        if key in AMOUNTS and not (isinstance(value, int | float) and value >= 0):
            raise FewShotError(f"{key} must be a number from 0, not {value!r}")
        if key == "train_queries" and not (isinstance(value, list | tuple) and len(value) == 2):
            raise FewShotError(f"{key} must be a pair, for one shot and for more, not {value!r}")


def _check_changes(cfg: Config, in_file: Config) -> None:
    known = [*SETTINGS, *OTHER_KEYS]
    for key in (key for key in cfg if key not in known):
        if key not in in_file:
            close = [path for path in _dotted_keys(in_file) if path.endswith(f".{key}")]
            close += difflib.get_close_matches(key, known, n=1, cutoff=0.5)
            hint = f"Did you mean {close[0]}?" if close else f"Settings: {', '.join(SETTINGS)}"
            raise FewShotError(f"{key} is not a setting of {cfg.filename}. {hint}")
        if cfg[key] != in_file[key]:
            raise FewShotError(
                f"{key} is only a variable in {cfg.filename}, so changing it has no effect. "
                "Change the nested key that uses it"
            )
    now, before = cfg.get("train_cfg") or {}, in_file.get("train_cfg") or {}
    if now.get("max_iters") and now.get("max_epochs") not in (None, before.get("max_epochs")):
        raise FewShotError("train_cfg.max_epochs has no effect unless train_cfg.max_iters=None")


def _dotted_keys(config: Any) -> Iterator[str]:
    for key, value in config.items():
        yield key
        if isinstance(value, Mapping):
            yield from (f"{key}.{inner}" for inner in _dotted_keys(value))


def settings_of(cfg: Config, testing: bool = True) -> dict[str, Any]:
    keys = [key for key in SETTINGS if cfg.get(key) is not None]
    values = {key: str(cfg[key]) if key in PATHS else cfg[key] for key in keys}
    return {key: value for key, value in values.items() if testing or key not in TEST_ONLY}


def with_settings(component: Mapping, registry: Registry, settings: Mapping) -> dict[str, Any]:
    """A component's config, with the settings that its constructor names."""
    kind = component["type"]
    cls = registry.get(kind) if isinstance(kind, str) else kind
    names = constructor_defaults(cls)
    return {**{key: value for key, value in settings.items() if key in names}, **component}


def constructor_defaults(cls: Any) -> dict[str, Any]:
    """A class's parameters, with those that it passes on to its bases."""
    defaults: dict[str, Any] = {}
    for base in getattr(cls, "__mro__", ()):
        parameters = inspect.signature(base.__init__).parameters.values()
        defaults = {parameter.name: parameter.default for parameter in parameters} | defaults
        if all(parameter.kind is not parameter.VAR_KEYWORD for parameter in parameters):
            break
    return defaults


def build_reader(cfg: Config, testing: bool) -> Reader:
    """``train_reader``, in a config that crosses domains, serves all but the test."""
    reader = cfg.reader if testing else cfg.get("train_reader") or cfg.reader
    return DATASETS.build(with_settings(reader, DATASETS, settings_of(cfg)))


def build_dataset(cfg: Config, dataset: Mapping, testing: bool) -> Any:
    settings = settings_of(cfg, testing) | {"reader": build_reader(cfg, testing)}
    return DATASETS.build(with_settings(dataset, DATASETS, settings))


def model_config(cfg: Config) -> dict[str, Any]:
    """The model's config with its settings, and a base learner as wide as the base classes."""
    model = with_settings(copy.deepcopy(cfg.model), MODELS, settings_of(cfg))
    for head in filter(None, map(model.get, ("base_learner", "decode_head", "auxiliary_head"))):
        reader = build_reader(cfg, testing=False)
        assert isinstance(reader, SegReader), "A base learner needs a segmentation dataset"
        head["num_classes"] = len(reader.base_ids) + 1
    return model
