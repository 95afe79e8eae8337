"""A dilated backbone's last map on a coarser grid, at a fraction of the cost."""

import copy
import inspect
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

MIN_CELLS = 48  # a map with a shorter side is too small to thin out, and cheap anyway


@torch.no_grad()
def coarse_maps(backbone: Any, maps: Sequence[Tensor], step: int) -> Sequence[Tensor]:
    """The ``maps``, but with only every ``step``-th row and column of the last one.

    A convolution with dilation 4 links only cells that are 4 apart. So on every second cell, the
    same convolution with dilation 2 gives the same values, for a quarter of the work. The maps
    come back unchanged unless the backbone has ``stages()`` and its last stage is dilated.
    """
    if step == 1 or not inspect.ismethod(getattr(backbone, "stages", None)):
        return maps
    stage, before = backbone.stages()[-1], maps[-2]
    wide = _wide_convolutions(stage) if isinstance(stage, nn.Module) else []
    dilated = wide and all(conv.stride == (1, 1) and min(conv.dilation) > 1 for conv in wide)
    if not dilated or stage.training or min(before.shape[2:]) < MIN_CELLS:
        return maps
    thinned = copy.deepcopy(stage, {id(t): t for t in (*stage.parameters(), *stage.buffers())})
    for conv in _wide_convolutions(thinned):
        conv.dilation = tuple(max(each // step, 1) for each in conv.dilation)
        conv.padding = tuple(
            d * (k // 2) for d, k in zip(conv.dilation, conv.kernel_size, strict=True)
        )
    return [*maps[:-1], thinned(before[..., ::step, ::step])]


def _wide_convolutions(stage: nn.Module) -> list[nn.Conv2d]:
    convolutions = [module for module in stage.modules() if isinstance(module, nn.Conv2d)]
    return [conv for conv in convolutions if conv.kernel_size != (1, 1)]
