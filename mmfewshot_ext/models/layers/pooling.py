"""Masked average pooling."""

from torch import Tensor


def masked_average(features: Tensor, weights: Tensor) -> Tensor:
    """Average N x C x h x w features under N x 1 x h x w weights, to N x C.

    An empty mask gives zeros. The sums are taken in ``float32``, since they overflow halves.
    """
    weights = weights.float()
    return (features * weights).sum((2, 3)) / (weights.sum((2, 3)) + 5e-4)
