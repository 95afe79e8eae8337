"""A ridge regression from a patch's features to the share of it that the class covers."""

from collections.abc import Iterable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from mmfewshot_ext.models.fast.linear import dot
from mmfewshot_ext.structures import Encoded

PENALTY = 3e-4  # for features of length 1, and weights that sum to 1


def fit_regression(
    features: Iterable[Tensor], coverages: Sequence[Tensor], freedom: float
) -> Encoded:
    """Fit every labelled patch of the examples in closed form, holding one example at a time.

    The class and the background each weigh as much as the square root of their area, so that a
    rare class is neither ignored nor drawn too large.

    Args:
        features: Each example's 1 x h x w x D features.
        coverages: Each example's 2 x h x w shares of background and of the class.
        freedom: What the penalty is divided by.
    """
    areas = torch.stack([each.sum((1, 2)) for each in coverages]).sum(0)
    side_weights = areas.clamp(min=1).rsqrt()
    side_weights = side_weights / (side_weights * areas).sum()
    moments = areas.new_zeros(())
    for patches, shares in zip(features, coverages, strict=True):
        shares = shares.flatten(1)
        target = shares[1] / shares.sum(0).clamp(min=1e-6)
        columns = torch.cat([F.pad(patches.flatten(0, 2), (0, 1), value=1.0).T, target[None]])
        weighted = columns * (side_weights @ shares).sqrt()
        moments = moments + dot(weighted, weighted)
    gram, correlation = moments[:-1, :-1].clone(), moments[:-1, -1:]
    gram.diagonal()[:-1] += PENALTY / freedom  # the last column is the intercept's
    solution = torch.cholesky_solve(correlation, torch.linalg.cholesky(gram))[:, 0]
    return {"slope": solution[:-1].clone(), "intercept": solution[-1].clone()}


def regress(regression: Encoded, features: Tensor) -> Tensor:
    """N x h x w x D features to N x 1 x h x w scores, near 1 on the class and near 0 off it."""
    return (features @ regression["slope"] + regression["intercept"])[:, None].float()
