"""Trainable modules that a config places behind layers of a backbone."""

import difflib
from typing import Any

from torch import nn

from mmfewshot_ext.errors import FewShotError, some_of
from mmfewshot_ext.registry import MODELS


class Adapter(nn.Module):
    """Passes the output of one of a backbone's layers through a module.

    The backbone's own weights keep their names, so its pretrained weights still fit.

    Args:
        backbone: The network to adapt.
        after: The layer's name in the backbone, such as ``net.layer2`` or ``net.blocks.8``.
        module: Config of a module whose output has the shape of its input.
    """

    may_start_untrained = True  # so that training can start from a checkpoint that lacks it

    def __init__(self, backbone: nn.Module, after: str, module: dict):
        super().__init__()
        layers = dict(backbone.named_modules())
        if not after or after not in layers:
            close = difflib.get_close_matches(after, list(filter(None, layers)), cutoff=0)
            raise FewShotError(
                f"An adapter is to come after {after!r}, which is not a layer of the backbone. "
                f"The closest are {some_of(close)}"
            )
        self.module = MODELS.build(module)
        layers[after].register_forward_hook(self._adapt)

    def _adapt(self, layer: nn.Module, inputs: Any, output: Any) -> Any:
        return self.module(output)


def build_adapters(backbone: nn.Module, configs: dict[str, dict]) -> nn.ModuleDict:
    """An :class:`Adapter` for each name, from its ``after`` and its ``module``."""
    adapters = nn.ModuleDict()
    for name, config in configs.items():
        if not isinstance(config, dict) or set(config) != {"after", "module"}:
            raise FewShotError(
                f"model.adapters.{name} must be dict(after=LAYER, module=dict(type=...))"
            )
        adapters[name] = Adapter(backbone, **config)
    return adapters
