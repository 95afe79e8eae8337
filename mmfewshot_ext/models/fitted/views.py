"""What the backbone sees of an image: a view of the whole, and enlarged tiles for the detail."""

import math
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from mmfewshot_ext.models.fast.linear import dot

from .scale import VIEW, Shape, rescale
from .tiles import cut, join

REMEMBERED_PATCHES = 1024
QUARTERS = (1, 2, 3, 4)  # of the network, at whose ends its features are read


class Reading(NamedTuple):
    """Which features describe a patch.

    Attributes:
        detail: The quarters of the network that are read from enlarged tiles.
        context: The quarters that are read from the view of the whole image.
        density: The share of the zoom by which tiles are enlarged. Pixels get all of it.
    """

    detail: tuple[int, ...]
    context: tuple[int, ...]
    density: float


READING = Reading(detail=(1, 2), context=(3, 4), density=0.75)


def read_whole(backbone: Any, images: Tensor, grid: Shape) -> Tensor:
    """N x 4 x C x h x w features of length 1, from the end of each quarter of the network."""
    return F.normalize(_run(backbone, rescale(images, grid), QUARTERS), dim=2)


def read_detail(
    backbone: Any, whole: Tensor, images: Tensor, zoom: int, reading: Reading = READING
) -> Tensor:
    """The features of the earlier blocks, at a finer resolution than ``whole`` if there is zoom."""
    if zoom == 1:
        return unzoomed_detail(whole, reading)
    rows, columns = (round(side * zoom * reading.density) for side in whole.shape[3:])
    enlarged = rescale(images, (rows, columns))
    tiles = [tile.grown() for tile in cut((rows, columns), VIEW * reading.density)]
    parts = [_run(backbone, tile.crop(enlarged), reading.detail) for tile in tiles]
    return F.normalize(join(tiles, parts), dim=2)


def unzoomed_detail(whole: Tensor, reading: Reading = READING) -> Tensor:
    return torch.stack([whole[:, quarter - 1] for quarter in reading.detail], 1)


def patch_features(whole: Tensor, detail: Tensor, reading: Reading = READING) -> Tensor:
    """N x H x W x D: each patch of the detail, beside the later blocks' view of the same place."""
    context = [
        F.interpolate(whole[:, quarter - 1].float(), detail.shape[3:], mode="bilinear")
        for quarter in reading.context
    ]
    parts = [maps.movedim(1, 3) for maps in (*detail.float().unbind(1), *context)]
    return torch.cat(parts, 3) * len(parts) ** -0.5


def remember(wholes: list[Tensor]) -> Tensor:
    """An even sample of the examples' patches, for :func:`similarities`."""
    patches = torch.cat([whole[0, -1].flatten(1).T for whole in wholes])
    chosen = torch.linspace(0, len(patches) - 1, REMEMBERED_PATCHES, device=patches.device)
    return patches[chosen.long()].float()


def similarities(whole: Tensor, remembered: Tensor) -> Tensor:
    """N x P x R cosines between the patches of images and the remembered ones."""
    return dot(whole[:, -1].flatten(2).mT, remembered).float()


def _run(backbone: Any, images: Tensor, quarters: tuple[int, ...]) -> Tensor:
    """The outputs at the ends of these quarters of the network, stacked along a second axis."""
    blocks = [math.ceil(len(backbone.net.blocks) * quarter / 4) - 1 for quarter in quarters]
    distinct = sorted(set(blocks))
    outputs = dict(zip(distinct, backbone(images, distinct), strict=True))
    return torch.stack([outputs[block] for block in blocks], 1).float()
