"""A few weighted feature vectors that stand for many."""

import torch
import torch.nn.functional as F
from torch import Tensor


def summarise(points: Tensor, weights: Tensor, count: int, steps: int = 2) -> tuple[Tensor, Tensor]:
    """Spherical k-means: N x C unit ``points`` to ``count`` x C centres and their weights.

    The weights keep their sum, and unused centres are zeros of weight zero. The seeds are
    spread evenly along the cumulative weight, so nothing is random.
    """
    points, weights = points[weights > 0], weights[weights > 0]
    if len(points) > count:
        quantiles = (torch.arange(count, device=points.device) + 0.5) / count
        centres = points[torch.searchsorted(weights.cumsum(0), quantiles * weights.sum()).unique()]
        for _ in range(steps):
            members = F.one_hot((points @ centres.T).argmax(1), len(centres)) * weights[:, None]
            centres = F.normalize((members.T @ points).float(), dim=1)
        points, weights = centres, members.sum(0)
    spare = count - len(points)
    return F.pad(points, (0, 0, 0, spare)), F.pad(weights, (0, spare))
