"""A ridge regression from a patch's features to how much of each of its quarters a class covers.

The fit is closed, and needs only sums over the examples. Classes that have the same pixels
labelled share nearly all of the work, and an example is left out by subtracting its sums.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from mmfewshot_ext.models.fast.linear import dot
from mmfewshot_ext.structures import Encoded

from .scale import coverage

CELLS = 2  # along the side of a patch, each with an output of its own
PENALTY = 3.5e-4  # for one example, and features of length 1. It falls with the root of their count
POSITION_PENALTY = 1.0  # on the directions that encode where a patch lies, which rules them out


class Moments(NamedTuple):
    """Weighted sums over labelled patches, whose features have a 1 appended.

    Attributes:
        features: The products of the features with each other.
        targets: Their products with each cell of each class.
    """

    features: Tensor
    targets: Tensor

    def plus(self, other: "Moments", weight: float = 1.0) -> "Moments":
        return Moments(*(a.add(b, alpha=weight) for a, b in zip(self, other, strict=True)))


def moments_of(features: Tensor, masks: Sequence[Tensor]) -> Moments:
    """The sums for 1 x h x w x D ``features``, and masks that all ignore the same pixels."""
    cells = [CELLS * side for side in features.shape[1:3]]
    shares = torch.stack([coverage(mask, cells) for mask in masks], 1)
    background, inside = F.pixel_unshuffle(shares[:, :, None], CELLS).flatten(3)
    labelled = background[0] + inside[0]
    # A cell with no labelled pixel is taken to be like the rest of its patch.
    usual = inside.sum(1, keepdim=True) / labelled.sum(0).clamp(min=1e-6)
    targets = (inside + (1 - labelled) * usual).flatten(0, 1)
    roots = (labelled.mean(0) / labelled.shape[1]).sqrt()
    columns = F.pad(features.flatten(0, 2), (0, 1), value=1.0).T.contiguous() * roots
    return Moments(dot(columns, columns), dot(columns, targets * roots))


def fit_regressions(moments: Moments, examples: int, positions: Tensor) -> list[Encoded]:
    """Each class's ``slope`` and ``intercept``.

    Args:
        moments: Of all the examples.
        examples: How many those are.
        positions: Orthonormal rows of C: the directions of a block's features that tell position.
    """
    products, correlations = (each / moments.features[-1, -1] for each in moments)
    mean, mean_target = products[-1, :-1], correlations[-1]
    covariance = products[:-1, :-1] - torch.outer(mean, mean)
    # A penalty in proportion to each channel's variance amounts to standardising the channels.
    variances = covariance.diagonal().clamp(min=0) + 1e-6
    covariance.diagonal().add_(PENALTY / math.sqrt(examples) * variances / variances.mean() + 1e-5)
    blocks = len(mean) // positions.shape[1]
    covariance += torch.block_diag(*[POSITION_PENALTY * positions.T @ positions] * blocks)
    root = torch.linalg.cholesky(covariance)
    regressions = []
    # One class at a time, so that no rounding depends on the order of the classes.
    for own, level in zip(
        correlations[:-1].split(CELLS**2, 1), mean_target.split(CELLS**2), strict=True
    ):
        slope = torch.cholesky_solve(own - torch.outer(mean, level), root).T.contiguous()
        regressions.append({"slope": slope, "intercept": level - slope @ mean})
    return regressions


def regress(regression: Encoded, features: Tensor) -> Tensor:
    """N x h x w x D features to N x 1 x H x W scores of their cells, near 1 on the class."""
    slope = regression["slope"].reshape(-1, features.shape[3])
    scores = (features @ slope.T + regression["intercept"]).movedim(3, 1).float()
    return F.pixel_shuffle(scores, math.isqrt(len(slope)))
