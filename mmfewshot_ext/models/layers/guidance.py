"""Smoothing and upsampling of a score map, guided by the image that it describes."""

import torch
import torch.nn.functional as F
from torch import Tensor

from mmfewshot_ext.compat import is_compiling
from mmfewshot_ext.models.fast.linear import dot

SCALE = 4  # cells of the upsampled map along one side of a patch


def gaussian_affinity(points: Tensor) -> Tensor:
    """N x P x P weights ``exp(-distance² / 2)`` between N x P x D points. Rows sum to 1."""
    # The row's own squared length cancels in the softmax, which leaves one matrix product.
    biases = -0.5 * points.square().sum(2)
    if is_compiling():  # a loop would fix the batch size
        return (points @ points.mT + biases[:, None]).softmax(2)
    rows = [dot(x, x, bias).softmax(1) for x, bias in zip(points, biases, strict=True)]
    return torch.stack(rows)


def patch_colours(images: Tensor, height: int, width: int) -> Tensor:
    """The colour of each upsampled cell, N x 3 x SCALE² x h x w, for h x w patches."""
    size = 2 * SCALE * height, 2 * SCALE * width
    cells = F.avg_pool2d(F.interpolate(images.float(), size, mode="bilinear"), 2)
    cells = cells.reshape(-1, images.shape[1], height, SCALE, width, SCALE)
    return cells.permute(0, 1, 3, 5, 2, 4).flatten(2, 3)


def upsampling_weights(colours: Tensor, colour_sigma: float) -> Tensor:
    """Joint bilateral weights, N x 9 x SCALE² x h x w, from :func:`patch_colours`.

    A cell draws on those of the 3 x 3 patches around it that are near and of its colour.
    """
    cells = (torch.arange(SCALE, device=colours.device) + 0.5) / SCALE - 0.5
    along = (torch.arange(-1, 2, device=colours.device)[:, None] - cells).square()
    distance = (along[:, None, :, None] + along[None, :, None, :]).reshape(9, -1, 1, 1)
    contrast = (colours[:, :, None] - _neighbours(colours.mean(2))).square().sum(1)
    return (-distance - contrast / (2 * colour_sigma**2)).softmax(1)


def upsample(maps: Tensor, weights: Tensor) -> Tensor:
    """Enlarge N x 1 x h x w maps SCALE times, by :func:`upsampling_weights`."""
    return F.pixel_shuffle((_neighbours(maps)[:, 0] * weights).sum(1), SCALE)


def _neighbours(maps: Tensor) -> Tensor:
    """N x C x h x w to N x C x 9 x 1 x h x w: the 3 x 3 values around each."""
    height, width = maps.shape[-2:]
    padded = F.pad(maps, (1, 1, 1, 1), mode="replicate")
    shifts = [padded[..., y : y + height, x : x + width] for y in range(3) for x in range(3)]
    return torch.stack(shifts, 2)[:, :, :, None]
