"""What is known of each pixel: how it looks, and what the patches around it scored."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from .colour_table import look_up, tally

LEVELS = 4  # of the pyramid of filters, each at half the resolution of the one before
CELL = 7  # pixels along the side of the cells in which scores are related to colours
REACH = 3  # cells on each side that share one relation
DAMPING = 0.01  # of that relation, as a share of the image's variance
BINS = 12  # along each axis of the table that relates an image's colours to its scores


class Appearance(NamedTuple):
    """The part of the pixels' features that is the same for all classes.

    Attributes:
        image: N x 3 x H x W, as it was given.
        colours: The same, slightly blurred.
        relative_colours: Those by the measure of the image's own colours, from -1 to 1.
        filters: The responses of each level of the pyramid, at that level's resolution.
    """

    image: Tensor
    colours: Tensor
    relative_colours: Tensor
    filters: list[Tensor]


def appearance_of(images: Tensor) -> Appearance:
    """Colours, and at each scale the contrast in colour, the two curvatures and the slope."""
    levels = [_blur(images.contiguous(memory_format=torch.channels_last))]
    for _ in range(LEVELS - 1):
        half = [max(side // 2, 1) for side in levels[-1].shape[2:]]
        levels.append(_blur(_resize(levels[-1], half)))
    filters = []
    for level, coarser in zip(levels, [*levels[1:], None], strict=True):
        contrast = [] if coarser is None else [level - _resize(coarser, level.shape[2:])]
        filters.append(torch.cat([*contrast, *_relief(level.mean(1, keepdim=True))], 1))
    return Appearance(images, levels[0], _relative_colours(levels[0]), filters)


def variance_of(images: Tensor) -> Tensor:
    """N x 1 x 1 x 1: how much each image's colours vary."""
    return images.var((2, 3), keepdim=True).mean(1, keepdim=True)


def follow_colours(scores: Tensor, colours: Tensor, variance: Tensor) -> Tensor:
    """N x 1 x h x w scores at the resolution of ``colours``, with edges where those have edges.

    This is the guided filter (He, Sun and Tang): in each neighbourhood, the scores are replaced
    by the linear function of colour that fits them best. It learns from the image itself, so it
    works under stains and lighting that no example had.
    """
    cells = F.avg_pool2d(colours, CELL)
    scores = _resize(scores, cells.shape[2:]).clamp(0, 1)
    mean_colour, mean_score = _local_mean(cells), _local_mean(scores)
    identity = torch.eye(3, device=colours.device)[:, :, None, None]
    rows = [
        _local_mean(F.avg_pool2d(colours * colours[:, k : k + 1], CELL))
        - mean_colour * mean_colour[:, k : k + 1]
        + identity[k] * (DAMPING * variance + 1e-4)
        for k in range(3)
    ]
    # Cramer's rule solves all the 3 x 3 systems at once, with operations that ONNX has.
    cofactors = [torch.linalg.cross(rows[k - 2], rows[k - 1], dim=1) for k in range(3)]
    determinant = (cofactors[0] * rows[0]).sum(1, keepdim=True)
    covariance = _local_mean(cells * scores) - mean_colour * mean_score
    slope = torch.stack([(row * covariance).sum(1) for row in cofactors], 1) / determinant
    offset = mean_score - (slope * mean_colour).sum(1, keepdim=True)
    slope, offset = (_resize(_local_mean(each), colours.shape[2:]) for each in (slope, offset))
    return (slope * colours).sum(1, keepdim=True) + offset


def score_colours(scores: Tensor, relative_colours: Tensor) -> Tensor:
    """For each pixel, the share of the image's pixels of its colour whose patches score high.

    This carries what the patches found to all that looks the same in this image, however far away.
    """
    sample = _sample(relative_colours)
    found = (8 * (_resize(scores, sample.shape[2:]) - 0.4)).sigmoid().flatten(1)
    marked, total = (
        tally(sample.flatten(2), each, BINS) for each in (found, torch.ones_like(found))
    )
    return look_up(marked / (total + 0.2), relative_colours)


def pixel_maps(
    scores: Tensor, appearance: Appearance, variance: Tensor, by_colour: bool = True
) -> list[Tensor]:
    """Every input of the pixel head, each at its own resolution. The scores come first."""
    refined = [follow_colours(scores, appearance.colours, variance)]
    if by_colour:
        refined.append(score_colours(scores, appearance.relative_colours))
    return [scores, *refined, appearance.colours, *appearance.filters]


def _relative_colours(colours: Tensor) -> Tensor:
    """Brightness and two hues, each centred on the image's mean and scaled by its spread."""
    axes = F.normalize(colours.new_tensor([[1, 1, 1], [1, 0, -1], [1, -2, 1]]))
    opponents = (colours.movedim(1, 3) @ axes.T).movedim(3, 1).contiguous()
    sample = _sample(opponents)
    variance = sample.var((2, 3), correction=0, keepdim=True)
    spread = (variance + 0.02 * variance.sum(1, keepdim=True) + 1e-4).sqrt()
    return ((opponents - sample.mean((2, 3), keepdim=True)) / (3 * spread)).tanh()


def _sample(maps: Tensor) -> Tensor:
    """The middle pixel of each cell."""
    return maps[..., CELL // 2 :: CELL, CELL // 2 :: CELL]


def _relief(grey: Tensor) -> list[Tensor]:
    """The eigenvalues of the Hessian and the length of the gradient, which ignore direction."""
    padded = F.pad(grey, (1, 1, 1, 1), mode="replicate")
    left, right = padded[..., 1:-1, :-2], padded[..., 1:-1, 2:]
    above, below = padded[..., :-2, 1:-1], padded[..., 2:, 1:-1]
    downwards = padded[..., 2:, :] - padded[..., :-2, :]
    twist = (downwards[..., 2:] - downwards[..., :-2]) / 4
    mean = (left + right + above + below) / 2 - 2 * grey
    spread = (((left + right - above - below) / 2).square() + twist.square()).sqrt()
    slope = ((right - left).square() + (below - above).square()).sqrt()
    return [mean + spread, mean - spread, slope]


def _blur(images: Tensor) -> Tensor:
    taps = images.new_tensor([1, 4, 6, 4, 1]) / 16
    kernel = torch.outer(taps, taps).repeat(3, 1, 1, 1)
    return F.conv2d(F.pad(images, (2, 2, 2, 2), mode="replicate"), kernel, groups=3)


def _local_mean(maps: Tensor) -> Tensor:
    return F.avg_pool2d(F.pad(maps, (REACH,) * 4, mode="replicate"), 2 * REACH + 1, stride=1)


def _resize(maps: Tensor, size: list[int] | torch.Size) -> Tensor:
    return F.interpolate(maps, size, mode="bilinear")
