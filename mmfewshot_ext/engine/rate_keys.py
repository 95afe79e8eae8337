"""Refusing entries of ``paramwise_cfg.custom_keys`` that would have no effect."""

import difflib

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
        if _is_turned_off(cfg, key.partition(".")[0]):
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
        if entry.get("lr_mult") and not any(weight.requires_grad for weight in matched):
            raise FewShotError(
                f"{path} matches only frozen weights. Remove it, or for the backbone set "
                "model.backbone.frozen=False"
            )


def _is_turned_off(cfg: Config, part: str) -> bool:
    """Whether the config has removed or frozen a part of the model in so many words."""
    if part not in cfg.model:
        return False
    config = cfg.model[part]
    if config is None:
        return True
    if not isinstance(config, dict):
        return False
    return bool(config.get("frozen")) or config.get("frozen_stages", -1) >= 0
