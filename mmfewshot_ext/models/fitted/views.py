"""What the backbone sees of an image: a view of the whole, and enlarged tiles for the detail."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from mmfewshot_ext.models.fast.linear import dot

from .scale import VIEW, Shape, rescale
from .tiles import Tile, cut, join

REMEMBERED_PATCHES = 1024
TILES_AT_ONCE = 4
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
    parts: dict[int, Tensor] = {}
    for batch in _batches(tiles):
        crops = torch.cat([tiles[index].crop(enlarged) for index in batch])
        outputs = _run(backbone, crops, reading.detail).chunk(len(batch))
        parts.update(zip(batch, outputs, strict=True))
    return F.normalize(join(tiles, [parts[index] for index in range(len(tiles))]), dim=2)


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


def _batches(tiles: list[Tile]) -> Iterator[list[int]]:
    """The tiles' indices, in small groups of one shape, which pass the backbone together."""
    for shape in sorted({tile.shape for tile in tiles}):
        alike = [index for index, tile in enumerate(tiles) if tile.shape == shape]
        for start in range(0, len(alike), TILES_AT_ONCE):
            yield alike[start : start + TILES_AT_ONCE]


def _run(backbone: Any, images: Tensor, quarters: tuple[int, ...]) -> Tensor:
    """The outputs at the ends of these quarters of the network, stacked along a second axis."""
    blocks = [math.ceil(len(backbone.net.blocks) * quarter / 4) - 1 for quarter in quarters]
    distinct = sorted(set(blocks))
    outputs = dict(zip(distinct, backbone(images, distinct), strict=True))
    return torch.stack([outputs[block] for block in blocks], 1).float()
