"""The one way from a user's config to what is run: check it, resolve it, and check the result."""

import copy

import torch
from mmengine.config import Config

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.registry import SCOPE

from .catalog import as_in_file
from .component_checks import check_components
from .config_files import LENGTHS, keep_later_length
from .key_checks import check_keys
from .resolve import resolve
from .settings import base_learners, is_stage_1, model_config


def checked_config(cfg: Config) -> tuple[Config, Config]:
    """Refuse whatever in a config would have no effect, with one line that names the key.

    Returns:
        The config to keep with a run, which is still as the user wrote it, and the resolved
        config to build the run from.
    """
    cfg = copy.deepcopy(cfg) if isinstance(cfg, Config) else Config(copy.deepcopy(cfg))
    if not cfg.get("model"):
        raise FewShotError(f"{cfg.filename or 'The config'} has no model")
    in_file = as_in_file(cfg)
    check_keys(cfg, in_file)
    now, before = cfg.get("train_cfg") or {}, in_file.get("train_cfg") or {}
    keep_later_length(cfg, [key for key in LENGTHS if now.get(key) != before.get(key)])
    resolved = resolve(cfg)
    check_components(resolved)
    if "reader" in cfg and is_stage_1(cfg):
        _complete_for_mmseg(cfg)
    wrapper = resolved.get("optim_wrapper") or {}
    if wrapper.get("type") == "AmpOptimWrapper" and not torch.cuda.is_available():
        wrapper.pop("loss_scale", None)
        wrapper.update(type=f"{SCOPE}.CPUAmpOptimWrapper")
    return cfg, resolved


def _complete_for_mmseg(cfg: Config) -> None:
    """mmseg's ``init_model`` resolves nothing, so a kept stage 1 config has its true width."""
    heads = zip(base_learners(cfg, cfg.model), base_learners(cfg, model_config(cfg)), strict=True)
    for written, resolved in heads:
        written["num_classes"] = resolved["num_classes"]
