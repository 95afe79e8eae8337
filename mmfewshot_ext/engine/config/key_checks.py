"""Refusing top-level keys of a config that would have no effect."""

import ast
import difflib
import inspect
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from mmengine.config import Config
from mmengine.runner import Runner

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.registry import DATASETS, MODELS, component_class, constructor_parameters

from . import settings
from .catalog import MIM
from .config_files import is_dump, names, source_files
from .settings import SETTINGS

STAGES = ("train", "val", "test")
RUNNER_KEYS = (
    *("reader", "train_reader", "base_config", "runner_type", "custom_imports", "compile"),
    *("sync_bn", "find_unused_parameters", "model_wrapper_cfg"),
    *("activation_checkpointing", "efficient_conv_bn_eval"),
    *(set(inspect.signature(Runner.__init__).parameters) - {"self", "cfg"}),
)
# Variables that OpenMMLab's configs copy into a nested key, which our configs may lack.
USUAL_PLACES = {
    **{f"{stage}_pipeline": f"{stage}_dataloader.dataset.pipeline" for stage in STAGES},
    **{key: f"train_cfg.{key}" for key in ("max_epochs", "max_iters", "val_interval")},
    **{
        key: f"optim_wrapper.{key}" for key in ("clip_grad", "paramwise_cfg", "accumulative_counts")
    },
    "data_preprocessor": "model.data_preprocessor",
}
# What other few-shot toolboxes, and OpenMMLab 1, call our keys.
OTHER_NAMES = {
    **dict.fromkeys(("n_way", "n_ways"), "num_ways"),
    **dict.fromkeys(("k_shot", "k_shots", "n_shot"), "num_shots"),
    "n_query": "num_queries",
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


class Origins(NamedTuple):
    """Where a config's top-level keys come from.

    Attributes:
        changed: Set by an option or a program, after the files were read.
        unread: Set in a file that is not shipped, and read by neither it nor a later file.
        written: The same without dumped files, in which no variable is read any more.
        copied_before: Those of ``written`` that an earlier file of the user's has read.
    """

    changed: set[str]
    unread: set[str]
    written: set[str]
    copied_before: set[str]


def _origins(cfg: Config, values: Mapping[str, Any], in_file: Mapping[str, Any]) -> Origins:
    changed = {key for key in values if key not in in_file or values[key] != in_file[key]}
    unread: set[str] = set()
    written: set[str] = set()
    read_by_user: set[str] = set()
    for path, statements in source_files(cfg).items():
        keys, read = names(statements, ast.Store), names(statements, ast.Load)
        if ".mim" in path.parts or (MIM / "configs").resolve() in path.parents:
            keys = set()
        else:
            read_by_user |= read
        unread = (unread | keys) - read
        written = (written if is_dump(statements) else written | keys) - read
    return Origins(changed, unread, written, written & read_by_user)


def check_keys(cfg: Config, in_file: Mapping[str, Any]) -> None:
    """Check the keys that the user has set, in a file or since ``in_file`` was read."""
    values = cfg.to_dict()
    origins, name = _origins(cfg, values, in_file), cfg.filename or "the config"
    for_inference = "test_pipeline" in values and "test_dataloader" not in values
    has_settings = "reader" in values or for_inference
    known = list(RUNNER_KEYS)
    if has_settings:
        known += SETTINGS
    if for_inference:
        known.append("test_pipeline")
    nested = dict(_nested_keys({key: values[key] for key in values if key in RUNNER_KEYS}))
    if "model.data_preprocessor" in nested:  # else the top-level one takes its place
        known.remove("data_preprocessor")

    # mmseg's and mmpretrain's own configs have these keys for the --tta of their tools.
    for key in ("tta_model", "tta_pipeline"):
        if has_settings and values.get(key) and key in origins.written | origins.changed:
            raise FewShotError(
                f"{key} has no effect in {name}: few-shot tests have no test-time augmentation"
            )
    for key in (key for key in values if key not in known):
        places = [path for path in nested if path.endswith(f".{key}")]
        places += [USUAL_PLACES[key]] if key in USUAL_PLACES else []
        is_used = any(nested.get(place) == values[key] for place in places)
        if key in origins.changed and key in in_file:
            problem = "It is only a variable, so change the nested key that uses it"
        elif key in origins.changed:
            meant = next(iter(places), None) or _closest(key, known, 0.5)
            problem = f"Did you mean {meant}?" if meant else f"Settings: {', '.join(SETTINGS)}"
        elif key in origins.written and places and not is_used:
            problem = f"Did you mean {places[0]}?"
        elif key in origins.unread and (meant := OTHER_NAMES.get(key) or _closest(key, known, 0.8)):
            problem = f"Did you mean {meant}?"
        else:
            continue
        raise FewShotError(f"{key} has no effect in {name}. {problem}")

    if has_settings:
        _check_values(cfg)
        _check_reach(cfg, origins, in_file)
    saves_best = nested.get("default_hooks.checkpoint.save_best")
    if (
        saves_best
        and "default_hooks" in origins.written | origins.changed
        and not cfg.get("val_dataloader")
    ):
        raise FewShotError("default_hooks.checkpoint.save_best has no effect without validation")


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


def _check_reach(cfg: Config, origins: Origins, in_file: Mapping[str, Any]) -> None:
    """A user's setting must reach some part, and no part may keep a copy of its old value."""
    datasets = (f"{stage}_dataloader" for stage in STAGES if cfg.get(f"{stage}_dataloader"))
    parts = {f"{key}.dataset": (cfg[key]["dataset"], DATASETS) for key in datasets}
    parts |= {key: (cfg[key], DATASETS) for key in ("reader", "train_reader") if cfg.get(key)}
    parts["model"] = cfg.model, MODELS
    classes = {path: component_class(*part) for path, part in parts.items()}
    if None in classes.values():  # a later check names the unknown type
        return
    takes = {path: set(constructor_parameters(cls)) for path, cls in classes.items()}
    if "num_episodes" in takes.get("test_dataloader.dataset", ()):  # the test's loop reads these
        takes["test_dataloader.dataset"] |= {"cache_gb", "save_episodes"}
    if getattr(classes["model"], "stage_1_parts", None):
        takes["model"] |= {"base_checkpoint", "trust_base_checkpoint"}

    for key in set(settings.settings_of(cfg)) & (origins.changed | origins.written):
        values = {path: parts[path][0].get(key, cfg[key]) for path in parts if key in takes[path]}
        own = [path for path, value in values.items() if value != cfg[key]]
        stale = [
            path
            for path in own
            if path != "train_reader"  # which is meant to have its own folder
            and (key in origins.copied_before or values[path] == in_file.get(key))
        ]
        if not values:
            name = cfg.filename or "the config"
            raise FewShotError(f"{key} has no effect in {name}: none of its parts takes it")
        if stale or len(own) == len(values):
            path = (stale or own)[0]
            raise FewShotError(
                f"{key} has no effect on {path}, which has its own {key}={values[path]}: change "
                "or remove that"
            )
