"""Linear classifiers whose answer for a left-out example is known without fitting them again.

``members`` is always the N x W one-hot matrix of the examples' classes.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

TINY = 1e-10


class Rule(NamedTuple):
    """A classifier whose logits are ``vectors @ weight.T + bias``.

    Attributes:
        weight: W x D.
        bias: W.
        left_out: N x W, each example's logits from the rule that the other examples give.
    """

    weight: Tensor
    bias: Tensor
    left_out: Tensor


def cosine_rule(vectors: Tensor, members: Tensor) -> Rule:
    """The cosine to each class's mean, for N x D vectors of length 1."""
    sums = members.T @ vectors
    products = vectors @ sums.T
    # Taking x out of its class's sum s leaves x.s - 1 as the product, and s.s - 2 x.s + 1 as
    # the squared length.
    lengths = (sums.square().sum(1) - members * (2 * products - 1)).clamp(min=TINY).sqrt()
    return Rule(F.normalize(sums), sums.new_zeros(len(sums)), (products - members) / lengths)


def ridge_rule(vectors: Tensor, members: Tensor, penalty: float) -> Rule:
    """Ridge regression from N x D vectors to ``members``, with a bias that has no penalty."""
    count, width = vectors.shape
    centre, shares = vectors.mean(0), members.mean(0)
    inputs, targets = vectors - centre, members - shares
    # Both branches give the same result. Each inverts the smaller of two matrices.
    if count <= width:
        inverse = _inverse(inputs @ inputs.T, penalty)
        weight = targets.T @ inverse @ inputs
        leverage = 1 - penalty * inverse.diagonal()
    else:
        inverse = _inverse(inputs.T @ inputs, penalty)
        weight = targets.T @ inputs @ inverse
        leverage = (inputs @ inverse).mul_(inputs).sum(1)
    errors = (targets - inputs @ weight.T) / (1 - leverage - 1 / count)[:, None]
    return Rule(weight, shares - weight @ centre, members - errors)


def _inverse(products: Tensor, penalty: float) -> Tensor:
    products.diagonal().add_(penalty)
    return torch.cholesky_inverse(torch.linalg.cholesky(products))
