"""Refusing top-level keys of a config that would have no effect."""

import ast
import difflib
import inspect
from collections.abc import Iterator, Mapping
from typing import Any

from mmengine.config import Config
from mmengine.runner import Runner

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.registry import DATASETS, MODELS, component_class, constructor_parameters

from . import settings
from .catalog import MIM
from .config_files import names, source_files
from .settings import SETTINGS

RUNNER_KEYS = (
    *("reader", "train_reader", "base_config", "runner_type", "custom_imports", "compile"),
    *("sync_bn", "find_unused_parameters", "model_wrapper_cfg"),
    *("activation_checkpointing", "efficient_conv_bn_eval"),
    *(set(inspect.signature(Runner.__init__).parameters) - {"self", "cfg"}),
)
# Variables that OpenMMLab's configs copy into a nested key of another name.
USUAL_PLACES = {
    f"{s}_pipeline": f"{s}_dataloader.dataset.pipeline" for s in ("train", "val", "test")
}
MMCV_1_KEYS = {
    "lr_config": "param_scheduler",
    "optimizer_config": "optim_wrapper",
    "checkpoint_config": "default_hooks.checkpoint",
    "log_config": "default_hooks.logger",
    "evaluation": "val_evaluator",
    "runner": "train_cfg",
    "total_epochs": "train_cfg.max_epochs",
    "resume_from": "load_from with resume=True",
    "fp16": "optim_wrapper.type='AmpOptimWrapper'",
}


def check_keys(cfg: Config, in_file: Mapping[str, Any]) -> None:
    """Check the keys that the user has set, in a file or since ``in_file`` was read."""
    values, files = cfg.to_dict(), source_files(cfg)
    name = cfg.filename or "the config"
    few_shot = "reader" in values or ("test_pipeline" in values and "test_dataloader" not in values)
    known = [*RUNNER_KEYS, *(SETTINGS if few_shot else ())]
    changed = [key for key in values if key not in in_file or values[key] != in_file[key]]
    read = {key for statements in files.values() for key in names(statements, ast.Load)}
    written: set[str] = set()
    for path, statements in files.items():
        keys = names(statements, ast.Store)
        shipped = ".mim" in path.parts or (MIM / "configs").resolve() in path.parents
        dumped = {"launcher", "work_dir"} <= keys and "_base_" not in keys
        written |= set() if shipped or dumped else keys
    nested = dict(_nested_keys({key: values[key] for key in values if key in RUNNER_KEYS}))

    for key in (key for key in values if key not in known):
        if key == "test_pipeline" and "test_dataloader" not in cfg:
            continue  # the inferencers read it
        places = [path for path in nested if path.endswith(f".{key}")]
        places += [USUAL_PLACES[key]] if USUAL_PLACES.get(key) in nested else []
        if key in changed and key in in_file:
            raise FewShotError(
                f"{key} is only a variable in {name}, so changing it has no effect. "
                "Change the nested key that uses it"
            )
        meant = None
        if key in changed:
            meant = next(iter(places), None) or _closest(key, known, 0.5) or "one of the settings"
        elif key not in read:
            meant = _closest(key, known, 0.8) or MMCV_1_KEYS.get(key)
            unused = key in written and all(nested[place] != values[key] for place in places)
            meant = places[0] if places and unused else meant
        if meant:
            raise FewShotError(f"{key} has no effect in {name}. Did you mean {meant}?")

    if few_shot:
        _check_values(cfg)
        reached = _settings_that_reach(cfg)
        for key in settings.settings_of(cfg):
            if key not in reached and (key in changed or key in written - read):
                raise FewShotError(
                    f"{key} has no effect in {name}: none of its parts takes that setting, or "
                    "each has a value of its own"
                )
    preprocessor = nested.get("model.data_preprocessor", values.get("data_preprocessor"))
    set_here = "data_preprocessor" in {*changed, *(written - read)}
    if set_here and preprocessor != values["data_preprocessor"]:
        raise FewShotError("data_preprocessor has no effect beside model.data_preprocessor")


def _closest(key: str, known: list[str], cutoff: float) -> str | None:
    """A known key that is spelt much like ``key``, with or without "num_"."""
    spellings = {each.removeprefix("num_"): each for each in known} | {each: each for each in known}
    close = difflib.get_close_matches(key.lower(), spellings, n=1, cutoff=cutoff)
    return spellings[close[0]] if close and not key.startswith("_") else None


def _nested_keys(config: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    items = config.items() if isinstance(config, Mapping) else enumerate(config)
    for key, value in items:
        yield f"{prefix}{key}", value
        if isinstance(value, Mapping | list):
            yield from _nested_keys(value, f"{prefix}{key}.")


def _check_values(cfg: Config) -> None:
    counts = {
        f"{stage}_dataloader.batch_size": (cfg.get(f"{stage}_dataloader") or {}).get(
            "batch_size", 1
        )
        for stage in ("train", "val", "test")
    }
    for key, value in (settings.settings_of(cfg) | counts).items():
        if key in (*settings.COUNTS, *counts) and (type(value) is not int or value < 1):
            raise FewShotError(f"{key} must be a whole number from 1, not {value!r}")
        if key in settings.SWITCHES and value not in (True, False):
            raise FewShotError(f"{key} must be True or False, not {value!r}")
        if key in settings.AMOUNTS and not (isinstance(value, int | float) and value >= 0):
            raise FewShotError(f"{key} must be a number from 0, not {value!r}")
        if key == "train_queries" and not (isinstance(value, list | tuple) and len(value) == 2):
            raise FewShotError(f"{key} must be a pair, for one shot and for more, not {value!r}")


def _settings_that_reach(cfg: Config) -> set[str]:
    loaders = filter(None, (cfg.get(f"{stage}_dataloader") for stage in ("train", "val", "test")))
    parts = [(cfg.model, MODELS), *((loader["dataset"], DATASETS) for loader in loaders)]
    parts += [(cfg[key], DATASETS) for key in ("reader", "train_reader") if cfg.get(key)]
    reached = set()
    for config, registry in parts:
        cls = component_class(config, registry)
        if cls is None:  # a later check names the unknown type
            return set(SETTINGS)
        taken = constructor_parameters(cls)
        reached |= {key for key in taken if key not in config or config[key] == cfg.get(key)}
    if "num_episodes" in reached:  # the loop that tests episodes reads these
        reached |= {"cache_gb", "save_episodes"}
    if getattr(component_class(cfg.model, MODELS), "stage_1_parts", None):
        reached |= {"base_checkpoint", "trust_base_checkpoint"}
    return reached
