"""Stage 1: its config, as stage 2's config implies it, and its weights as stage 2's start."""

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmengine.config import Config
from torch import nn

from mmfewshot_ext.engine.config.catalog import (
    as_in_file,
    default_work_dir,
    load_config,
    with_options,
)
from mmfewshot_ext.engine.config.component_checks import check_components
from mmfewshot_ext.engine.config.key_checks import check_keys
from mmfewshot_ext.engine.config.settings import SETTINGS, is_kind, reader_config
from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.io.files import PathLike
from mmfewshot_ext.models.backbones.timm_base import TimmNetwork
from mmfewshot_ext.models.options import Role, options_with, roles_of
from mmfewshot_ext.registry import (
    DATASETS,
    MODELS,
    SCOPE,
    WEIGHT_INITIALIZERS,
    component_class,
    constructor_parameters,
)
from mmfewshot_ext.structures import UNVERIFIED, Provenance

from .checkpoint import Checkpoint, latest_checkpoint, read_checkpoint
from .weights import check_options, load_state

INITIALIZER = f"{SCOPE}.Stage1Weights"
FROZEN = "model.backbone.frozen"  # as an option, this is for the stage that is being trained


def shared_parts(cfg: Config) -> dict[str, str]:
    """The parts of a model that stage 1 trains, each with its key in stage 1's model."""
    parts = getattr(component_class(cfg.model, MODELS), "stage_1_parts", {})
    return {key: origin for key, origin in parts.items() if cfg.model.get(key)}


def load_stage_1(config: PathLike, options: Mapping[str, Any]) -> Config:
    """Read a stage 2 config, and return its stage 1. Each option goes to the stage that has it."""
    model = load_config(config).get("model") or {}
    shared = (
        "reader",
        "train_reader",
        "base_config",
        *SETTINGS,
        *(f"model.{key}" for key in model),
    )
    for_stage_2 = {key: value for key, value in options.items() if _is_under(key, shared)}
    for_stage_2.pop(FROZEN, None)
    cfg = load_config(config, for_stage_2)
    check_keys(cfg, as_in_file(cfg))
    check_components(Config({"model": cfg.to_dict()["model"]}))
    return stage_1_config(cfg, {k: v for k, v in options.items() if k not in for_stage_2})


def stage_1_config(cfg: Config, options: Mapping[str, Any] | None = None) -> Config:
    """The ``base_config`` of a stage 2 config, with that config's data, backbone and head.

    Args:
        cfg: Stage 2's. Its ``base_config`` is a file beside it, any other file, or a shipped name.
        options: ``--cfg-options`` for stage 1 alone.
    """
    if not cfg.get("base_config"):
        raise FewShotError(f"{cfg.filename} has no stage 1: it names no base_config")
    beside = Path(cfg.filename).parent / cfg.base_config
    base = load_config(beside if beside.is_file() else cfg.base_config)
    usual = dict(base.reader), options_with([Role.WEIGHTS], base.model, defaults=False)
    for key, origin in shared_parts(cfg).items():
        base.model[origin] = _carried_over(cfg.model[key], base.model[origin])
    normalisation = cfg.model.get("data_preprocessor") or cfg.get("data_preprocessor") or {}
    for key in {"mean", "std"} & set(normalisation):
        base.model.data_preprocessor[key] = normalisation[key]
    base.pop("train_reader", None)
    base.reader = reader_config(cfg, testing=False)
    takes = constructor_parameters(component_class(base.reader, DATASETS))
    for key in {"data_root", "fold"} & set(takes) & set(base.reader):
        base[key] = base.reader.pop(key)
    if cfg.get("custom_imports"):
        base.custom_imports = cfg.custom_imports
    with_options(base, options)
    same = (dict(base.reader), options_with([Role.WEIGHTS], base.model, defaults=False)) == usual
    mark = "" if same else f"_for_{Path(cfg.filename).stem}"
    base.setdefault("work_dir", default_work_dir(base) + mark)
    return base


def _is_under(key: str, parents: tuple[str, ...]) -> bool:
    return any(f"{key}.".startswith(f"{parent}.") for parent in parents)


def _carried_over(part: Mapping[str, Any], old: Mapping[str, Any]) -> dict[str, Any]:
    """Stage 2's config of a part, for use in stage 1.

    Stage 1's own options for training, such as ``pretrained``, stay if the part is still of the
    same kind. ``frozen=False`` is for stage 2 alone, as are the rates that go with it.
    """
    part = copy.deepcopy(dict(part))
    if isinstance(part["type"], str) and "." not in part["type"] and "_scope_" not in part:
        part["type"] = f"{SCOPE}.{part['type']}"  # stage 1's model is in mmseg's scope
    takes_frozen = "frozen" in constructor_parameters(component_class(part, MODELS))
    if not (part.get("frozen") and takes_frozen):
        part.pop("frozen", None)
    same_class = component_class(part, MODELS) is component_class(old, MODELS, "mmseg")
    if not (same_class or all(is_kind(each, MODELS, TimmNetwork) for each in (part, old))):
        return part
    roles = roles_of(part)
    return {key: value for key, value in old.items() if roles.get(key) is Role.TRAINING} | part


def stage_1_init_cfg(cfg: Config) -> dict[str, Any] | None:
    """The ``init_cfg`` that gives a model the weights of its stage 1, if it has one."""
    parts, checkpoint = shared_parts(cfg), cfg.get("base_checkpoint")
    needed = getattr(component_class(cfg.model, MODELS), "needs_stage_1", False)
    if not parts or not (needed or checkpoint or cfg.get("base_config")):
        return None
    own = cfg.model.get("init_cfg")
    if own and not (isinstance(own, Mapping) and own.get("type") == INITIALIZER):
        raise FewShotError(
            "model.init_cfg has no effect on a model that starts from stage 1: set "
            "base_checkpoint or load_from, or the init_cfg of one of its parts"
        )
    advice = "set --cfg-options base_checkpoint=FILE"
    if not checkpoint and cfg.get("base_config"):
        try:
            checkpoint = stage_1_config(cfg).work_dir
            advice = f"Train it with --stage-1 and no --work-dir, or {advice}"
        except FewShotError as error:  # which matters only if this config is trained
            advice = str(error)
    return dict(
        type=INITIALIZER, checkpoint=checkpoint and str(checkpoint), parts=parts, advice=advice
    )


@WEIGHT_INITIALIZERS.register_module()
class Stage1Weights:
    """Gives some parts of a model their weights from a checkpoint of stage 1.

    Args:
        checkpoint: A file or a work folder.
        parts: Each part's name in the model, and its name in the checkpoint.
        advice: What to tell the user if there is no checkpoint.
    """

    def __init__(self, checkpoint: str | None, parts: Mapping[str, str], advice: str = ""):
        self.checkpoint = checkpoint
        self.parts = parts
        self.advice = advice

    def read(self) -> Checkpoint:
        path = Path(self.checkpoint or "")
        if not self.checkpoint or not (path.suffix or path.is_file() or latest_checkpoint(path)):
            where = f"{path} holds none. " if self.checkpoint else ""
            raise FewShotError(f"Stage 2 needs the checkpoint of stage 1: {where}{self.advice}")
        checkpoint = read_checkpoint(path)
        if checkpoint.provenance.num_shots is not None:
            raise FewShotError(
                f"base_checkpoint must be from stage 1, and {checkpoint.path} is not"
            )
        return checkpoint

    def __call__(self, model: Any) -> None:
        checkpoint = self.read()
        parts = nn.ModuleDict({old: getattr(model, new) for new, old in self.parts.items()})
        state = {k: v for k, v in checkpoint.state_dict.items() if k.split(".")[0] in parts}
        load_state(parts, _added_in_stage_2(parts, state) | state, checkpoint.path)
        for name in self.parts:
            getattr(model, name).is_init = True  # so that mmengine does not initialise it again


def _added_in_stage_2(parts: nn.Module, state: Mapping[str, Any]) -> dict[str, Any]:
    """The present values of the trainable modules, such as adapters, that stage 1 did not have."""
    added: dict[str, Any] = {}
    for name, module in parts.named_modules():
        weights = list(module.parameters())
        is_trainable = weights and all(weight.requires_grad for weight in weights)
        if "." in name and is_trainable and not any(key.startswith(f"{name}.") for key in state):
            added |= module.state_dict(prefix=f"{name}.")
    return added


def _is_finished(checkpoint: Checkpoint) -> bool:
    """Whether it ends its schedule or an early stopping, or is the best one of such a run."""
    if checkpoint.path.name.startswith("best_") and latest_checkpoint(checkpoint.path.parent):
        checkpoint = read_checkpoint(checkpoint.path.parent)
    details = checkpoint.provenance.details
    if details.get("chosen_by") == "early stopping":
        return True
    return details.get("trained_steps", 0) >= details.get("planned_steps", 0)


def check_stage_1(checkpoint: Checkpoint, cfg: Config, stage_2: Provenance) -> dict[str, Any]:
    """Refuse a stage 1 that does not belong to this run. Returns what the run records of it."""
    for key, origin in {**shared_parts(cfg), "data_preprocessor": "data_preprocessor"}.items():
        check_options(checkpoint, cfg, f"{key}.", f"{origin}.")
    details, problem = checkpoint.provenance.details, None
    if details["trained_data"] not in (UNVERIFIED, stage_2.details["trained_data"]):
        problem = "was trained on other images or labels than this config has"
    elif not _is_finished(checkpoint):
        problem = f"is unfinished, at step {details['trained_steps']} of {details['planned_steps']}"
    if problem and not cfg.get("trust_base_checkpoint"):
        raise FewShotError(
            f"Stage 1's {checkpoint.path} {problem}. To use it all the same, set "
            "trust_base_checkpoint=True"
        )
    state = problem or (UNVERIFIED if details["trained_data"] == UNVERIFIED else "verified")
    record = {"base_checkpoint": str(checkpoint.path), "base_checkpoint_state": state}
    return record | {key: value for key, value in details.items() if key.startswith("pretrained_")}
