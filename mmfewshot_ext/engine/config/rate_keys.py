"""Refusing entries of ``paramwise_cfg.custom_keys`` that would have no effect."""

import difflib
from typing import Any

from mmengine.config import Config
from torch import nn

from mmfewshot_ext.errors import FewShotError


def check_custom_keys(cfg: Config, model: nn.Module) -> None:
    """An ``lr_mult`` must reach a weight that trains, unless the config turns that part off.

    An entry without one may match nothing, as in many stock configs, unless it looks misspelt.
    """
    weights = dict(model.named_parameters())
    parts = {part for name in weights for part in name.split(".")}
    custom_keys = (cfg.optim_wrapper.get("paramwise_cfg") or {}).get("custom_keys") or {}
    for key, entry in custom_keys.items():
        part = cfg.model.get(key.partition(".")[0], {})
        if part is None:
            continue
        path = f"optim_wrapper.paramwise_cfg.custom_keys.{key}"
        matched = [weight for name, weight in weights.items() if key in name]
        close = difflib.get_close_matches(key, parts, n=1, cutoff=0.85)
        if not matched and close:
            raise FewShotError(f"{path} matches no weight. Did you mean {close[0]}?")
        if not matched and "lr_mult" in entry:
            trained = (name.partition(".")[0] for name in weights if weights[name].requires_grad)
            raise FewShotError(
                f"{path} matches no weight. The parts that train are "
                f"{', '.join(dict.fromkeys(trained))}"
            )
        trains = any(weight.requires_grad for weight in matched)
        if entry.get("lr_mult") == 0 and trains and _has_lowest_rate(cfg):
            raise FewShotError(
                f"{path} has lr_mult=0, but param_scheduler's eta_min would raise that rate: "
                "set eta_min=0"
            )
        if entry.get("lr_mult") and not trains and not _is_frozen_on_purpose(part, model):
            raise FewShotError(
                f"{path} matches only frozen weights. Remove it, or for the backbone set "
                "model.backbone.frozen=False"
            )


def _has_lowest_rate(cfg: Config) -> bool:
    schedulers = cfg.get("param_scheduler") or []
    schedulers = [schedulers] if isinstance(schedulers, dict) else schedulers
    return any(scheduler.get("eta_min") for scheduler in schedulers)


def _is_frozen_on_purpose(part: Any, model: nn.Module) -> bool:
    """False for a model that freezes parts by default, unless the part's config says so too."""
    if not getattr(model, "freezes_backbone", False):
        return True
    return isinstance(part, dict) and bool(part.get("frozen"))
