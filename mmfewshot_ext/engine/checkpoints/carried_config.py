"""The config that a checkpoint carries: its model and its test pipeline, as plain data.

A checkpoint may come from anyone, and mmengine imports whatever an unknown ``type`` names. Some of
OpenMMLab's classes also open the files, or evaluate the text, in their arguments. So a carried
config is used only if it names nothing but registered layers and plain values.
"""

import importlib
import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import timm
from mmengine.config import Config
from mmengine.registry import Registry

from mmfewshot_ext.datasets.pipeline import DETERMINISTIC, DONE_ALREADY
from mmfewshot_ext.engine.config.catalog import with_options
from mmfewshot_ext.engine.config.key_checks import check_keys
from mmfewshot_ext.engine.config.settings import SETTINGS, TOOLBOXES, is_kind, model_config
from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.io.files import PathLike
from mmfewshot_ext.models import FewShotModel
from mmfewshot_ext.registry import MODELS, SCOPE, TRANSFORMS, component_class

from .checkpoint import Checkpoint, plain
from .weights import is_checkpoint_path, own_checkpoint

KEY = "carried_config"  # in `meta`, where mmengine would run a text under "config" as a program
# These say where weights start from, and a checkpoint has the weights.
STARTING_POINTS = (
    *("init_cfg", "pretrained", "pretrained_cfg", "pretrained_cfg_overlay"),
    *("checkpoint_path", "cache_dir"),
)
LIBRARIES = ("torch", "torchvision", "timm", "mmengine", "mmcv", *TOOLBOXES)
# The parts of those libraries that hold only layers. Others load tokenizers and remote code.
LAYER_PACKAGES = (
    "torch.nn.",
    "mmcv.cnn.bricks.",
    "mmengine.utils.dl_utils.",  # for SyncBN
    *(
        f"{toolbox}.models.{package}."
        for toolbox in TOOLBOXES
        for package in ("backbones", "necks", "heads", "decode_heads", "losses", "utils")
    ),
)


def pipeline_config(cfg: Config) -> list[Any]:
    """The configs of the transforms that prepare an image for a test or for inference."""
    loader = cfg.get("test_dataloader")
    return loader["dataset"].get("pipeline", []) if loader else cfg.get("test_pipeline", [])


def config_to_carry(cfg: Config, name: str) -> dict[str, Any] | None:
    """What a checkpoint keeps of a config.

    It is ``None`` for a model that takes no episodes, and for a config that holds objects.
    """
    if not is_kind(cfg.model, MODELS, FewShotModel):
        return None
    modules: dict[str, str] = {}
    try:
        model = _as_data(plain(model_config(cfg)), MODELS, modules)
        pipeline = _as_data(plain(list(pipeline_config(cfg))), TRANSFORMS, modules)
    except _NotDataError:
        return None
    return {"name": name, "model": model, "test_pipeline": pipeline, "modules": modules}


class _NotDataError(Exception):
    """A config holds an object that a checkpoint cannot."""


def _as_data(value: Any, registry: Registry, modules: dict[str, str]) -> Any:
    """A copy with names in place of classes. ``modules`` gets the home of each user's type."""
    if isinstance(value, list | tuple):
        return type(value)(_as_data(item, registry, modules) for item in value)
    if isinstance(value, Mapping):
        kept = {key: item for key, item in value.items() if key not in STARTING_POINTS}
        cls = component_class(kept, registry)
        if isinstance(cls, type):
            package = cls.__module__.partition(".")[0]
            if kept["type"] is cls:
                scope = f"{package}." if package in TOOLBOXES else ""
                kept["type"] = scope + cls.__name__
            if package not in (SCOPE, *LIBRARIES):
                modules[kept["type"]] = cls.__module__
        return {key: _as_data(item, registry, modules) for key, item in kept.items()}
    if value is None or type(value) in (bool, int, float, str):
        return value
    raise _NotDataError


def checkpoint_with_config(weights: PathLike | None) -> Checkpoint | None:
    """The checkpoint that ``weights`` names, if it is one and carries a config."""
    if not (weights and is_checkpoint_path(weights)):
        return None
    checkpoint = own_checkpoint(weights)
    return checkpoint if checkpoint and checkpoint.contents["meta"].get(KEY) else None


def open_carried_config(
    checkpoint: Checkpoint, options: Mapping[str, Any] | None = None
) -> tuple[Config, str]:
    """A checkpoint's config with the user's own ``--cfg-options``, and the config's name."""
    carried = checkpoint.contents["meta"][KEY]
    if not _is_whole(carried):
        raise FewShotError(f"The config in {checkpoint.path} is damaged: name one with --model")
    model = dict(carried["model"])
    settings = {key: model.pop(key) for key in SETTINGS if key in model}
    values = {**settings, "model": model, "test_pipeline": carried["test_pipeline"]}
    cfg = Config(values)
    before = cfg.to_dict()
    with_options(cfg, options)  # which imports what the user asks for, and so comes first
    checker = _Checker(checkpoint.path, carried["modules"])
    checker.check("model", carried["model"], MODELS, SCOPE)
    checker.check("test_pipeline", carried["test_pipeline"], TRANSFORMS, SCOPE)
    check_keys(cfg, before)
    return cfg, carried["name"]


def _is_whole(carried: Any) -> bool:
    kinds = {"name": str, "model": dict, "test_pipeline": list, "modules": dict}
    if not isinstance(carried, dict):
        return False
    return all(isinstance(carried.get(key), kind) for key, kind in kinds.items())


def local_paths(value: Any, key: str = "") -> Iterator[str]:
    """The dotted keys, in plain data, of the texts that are paths or addresses."""
    if isinstance(value, str) and _is_path(value):
        yield key
    elif isinstance(value, Mapping | list | tuple):
        for name, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from local_paths(item, f"{key}.{name}" if key else str(name))


def _is_path(text: str) -> bool:
    return "/" in text or "\\" in text


class _Checker:
    """Refuses whatever could make the building of a model import, open or run something."""

    def __init__(self, file: Path, modules: Mapping[str, Any]):
        self.file = file
        self.modules = modules

    def check(
        self, path: str, value: Any, registry: Registry, scope: str, in_library: bool = False
    ) -> None:
        """``in_library`` says that the value is an argument of one of the libraries' classes."""
        if isinstance(value, Mapping):
            self._check_dict(path, value, registry, scope, in_library)
        elif isinstance(value, list | tuple):
            for index, item in enumerate(value):
                self.check(f"{path}.{index}", item, registry, scope, in_library)
        elif isinstance(value, str):
            if _is_path(value) or (in_library and not re.fullmatch(r"[\w -]*", value)):
                raise self._refusal(path, value)
        elif not (value is None or isinstance(value, int | float)):
            raise self._refusal(path, type(value).__name__)

    def _check_dict(
        self, path: str, config: Mapping, registry: Registry, scope: str, in_library: bool
    ) -> None:
        scope = config.get("_scope_") or scope
        if scope not in (SCOPE, *TOOLBOXES):
            raise self._refusal(f"{path}._scope_", scope)
        if "type" in config:
            in_library = self._check_type(f"{path}.type", config["type"], registry, scope)
        for key, value in config.items():
            if key in STARTING_POINTS:
                raise self._refusal(f"{path}.{key}", value)
            if key == "model_name":  # timm also reads names such as "hf-hub:OWNER/REPOSITORY"
                if not (re.fullmatch(r"[\w.]+", str(value)) and timm.is_model(str(value))):
                    raise self._refusal(f"{path}.{key}", value)
            elif key != "type":
                self.check(f"{path}.{key}", value, registry, scope, in_library)

    def _check_type(self, path: str, kind: Any, registry: Registry, scope: str) -> bool:
        """Returns whether the type is a library's."""
        if not isinstance(kind, str):
            raise self._refusal(path, kind)
        prefix, _, name = kind.rpartition(".")
        if prefix not in ("", SCOPE, *TOOLBOXES):
            raise self._refusal(path, kind)
        is_upstream_step = name in DETERMINISTIC or name in DONE_ALREADY
        if registry is TRANSFORMS and is_upstream_step and prefix != SCOPE:
            return True
        cls = _registered(name, registry, prefix or scope)
        if cls is None:
            raise self._unregistered(path, kind)
        # A class that a library makes at run time may seem to be from the standard library.
        in_library = cls.__module__.partition(".")[0] in (*LIBRARIES, *sys.stdlib_module_names)
        if in_library and not cls.__module__.startswith(LAYER_PACKAGES):
            raise self._refusal(path, kind)
        return in_library

    def _unregistered(self, path: str, kind: str) -> FewShotError:
        module = self.modules.get(kind)
        if not (isinstance(module, str) and re.fullmatch(r"[\w.]+", module)):
            return self._refusal(path, kind)
        return FewShotError(
            f"{self.file} needs the type {kind!r}, which is not registered. If you trust the "
            f"module {module}, import it first, or add --cfg-options "
            f"custom_imports.imports={module}"
        )

    def _refusal(self, path: str, value: Any) -> FewShotError:
        return FewShotError(
            f"The config in {self.file} has {path}={value!r}, but a checkpoint may name only "
            "registered layers and plain values. Name a config that you trust with --model"
        )


def _registered(name: str, ours: Registry, scope: str) -> Any:
    """The class under a name in one of the known scopes. ``Registry.get`` would import the name."""
    if scope == SCOPE:
        registry = ours
    else:
        module = importlib.import_module(f"{scope}.registry")
        registry = module.TRANSFORMS if ours is TRANSFORMS else module.MODELS
    registry.import_from_location()
    return registry.module_dict.get(name) or ours.root.module_dict.get(name)
