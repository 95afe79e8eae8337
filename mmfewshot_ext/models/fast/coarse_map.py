"""A dilated backbone's last map on a coarser grid, at a fraction of the cost."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from .frozen import is_fixed

MIN_CELLS = 48  # a map with a shorter side is too small to thin out, and cheap anyway


@torch.no_grad()
def coarse_map(stage: Any, before: Tensor, step: int) -> Tensor | None:
    """Every ``step``-th row and column of ``stage(before)``, or ``None`` if that saves nothing.

    A convolution with dilation 4 links only cells that are 4 apart. So on every second cell, the
    same convolution with dilation 2 gives the same values, for a quarter of the work.
    """
    wide = _wide_convolutions(stage) if isinstance(stage, nn.Module) else []
    dilated = wide and all(c.stride == (1, 1) and c.dilation[0] % step == 0 for c in wide)
    if step == 1 or not dilated or not is_fixed(stage) or min(before.shape[2:]) < MIN_CELLS:
        return None
    thinned = copy.deepcopy(stage, {id(t): t for t in (*stage.parameters(), *stage.buffers())})
    for conv in _wide_convolutions(thinned):
        conv.dilation = tuple(each // step for each in conv.dilation)
        conv.padding = tuple(
            d * (k // 2) for d, k in zip(conv.dilation, conv.kernel_size, strict=True)
        )
    return thinned(before[..., ::step, ::step].contiguous(memory_format=torch.channels_last))


def _wide_convolutions(stage: nn.Module) -> list[nn.Conv2d]:
    convolutions = [module for module in stage.modules() if isinstance(module, nn.Conv2d)]
    return [conv for conv in convolutions if conv.kernel_size != (1, 1)]
