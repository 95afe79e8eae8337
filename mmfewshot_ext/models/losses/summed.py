"""Several losses in the place of one."""

from typing import Any

import torch
from torch import Tensor, nn

from mmfewshot_ext.registry import MODELS


class SummedLosses(nn.ModuleList):
    """Gives its arguments to each of its losses, and adds up the results."""

    def forward(self, *arguments: Any, **options: Any) -> Tensor:
        return torch.stack([loss(*arguments, **options) for loss in self]).sum(0)


def build_loss(config: dict | list[dict]) -> nn.Module:
    """One loss, or the sum of a list of them."""
    if isinstance(config, dict):
        return MODELS.build(config)
    return SummedLosses(MODELS.build(each) for each in config)
