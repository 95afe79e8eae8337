"""What the backbone sees of an image: a view of the whole, and enlarged tiles for the detail."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from mmfewshot_ext.models.fast.linear import dot

from .scale import PATCH, Shape, rescale
from .tiles import cut, join

REMEMBERED_PATCHES = 1024


def read_whole(backbone: Any, images: Tensor, grid: Shape) -> Tensor:
    """N x 3 x C x h x w features of length 1, from an early, a late and the last block."""
    return F.normalize(_run(backbone, rescale(images, grid), quarters=(1, 3, 4)), dim=2)


def read_detail(backbone: Any, whole: Tensor, images: Tensor, zoom: int) -> Tensor:
    """The early and the late block's features, at ``zoom`` times the resolution of ``whole``."""
    if zoom == 1:
        return whole[:, :-1]
    enlarged = rescale(images, (whole.shape[3], whole.shape[4]), zoom)
    tiles = [tile.grown() for tile in cut((enlarged.shape[2] // PATCH, enlarged.shape[3] // PATCH))]
    parts = [_run(backbone, tile.crop(enlarged), quarters=(1, 3)) for tile in tiles]
    return F.normalize(join(tiles, parts), dim=2)


def patch_features(whole: Tensor, detail: Tensor) -> Tensor:
    """N x H x W x D: each patch of the detail, beside the last block's view of the same place."""
    context = F.interpolate(whole[:, -1].float(), detail.shape[3:], mode="bilinear")
    parts = [maps.movedim(1, 3) for maps in (*detail.float().unbind(1), context)]
    return torch.cat(parts, 3) * whole.shape[1] ** -0.5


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
