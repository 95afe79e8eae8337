"""A metric in which the parts of one object lie close together."""

import torch
import torch.nn.functional as F
from mmengine.dist import all_reduce
from torch import Tensor, nn

from mmfewshot_ext.models.fast.linear import dot


class PartWhitening(nn.Module):
    """Shrinks the directions in which the patches of one object differ from each other.

    A dog's head then resembles another dog's back. Those directions are much the same for all
    classes, so the base classes can teach them. Like BatchNorm's statistics they are measured in
    training, not found by a gradient, which on few images would fit the base classes alone. This is
    within-class covariance normalisation. Before training, it changes nothing.

    Args:
        channels: Of the features.
        strength: A direction with the average variance shrinks by ``sqrt(1 + strength)``.
    """

    scatter: Tensor
    projection: Tensor

    def __init__(self, channels: int, strength: float):
        super().__init__()
        self.strength = strength
        self.register_buffer("scatter", torch.zeros(channels, channels))
        self.register_buffer("projection", torch.eye(channels))

    def forward(self, cells: Tensor) -> Tensor:
        """... x C features in the learnt metric, at length 1."""
        return F.normalize(dot(cells, self.projection), dim=-1)

    @staticmethod
    @torch.no_grad()
    def covariance(cells: Tensor, areas: Tensor) -> Tensor:
        """How an object's patches vary: C x C, from P x C features and its share of each patch."""
        weights = areas / areas.sum().clamp(min=1e-6)
        centred = (cells - weights @ cells).T
        return dot(centred * weights, centred)

    @torch.no_grad()
    def learn(self, covariances: Tensor) -> None:
        """Take in N x C x C results of :meth:`covariance`. All processes must call this."""
        total = covariances.sum(0)
        all_reduce(total)
        # These are new tensors, since the step's backward pass may still need the old projection.
        self.scatter = self.scatter + total
        identity = torch.eye(len(total), device=total.device)
        relative = self.scatter / self.scatter.diagonal().mean().clamp(min=1e-12)
        root, _ = torch.linalg.cholesky_ex(identity + self.strength * relative)
        self.projection = torch.linalg.solve_triangular(root, identity, upper=False).contiguous()
