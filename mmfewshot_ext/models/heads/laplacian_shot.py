"""Ziko et al., "Laplacian Regularized Few-Shot Learning" (ICML 2020).

Each query is drawn to the nearest class mean, and to the classes of its neighbours among the
queries. The means are first corrected with the queries, as in Liu et al., "Prototype
Rectification for Few-Shot Learning" (ECCV 2020).
"""

import math
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from mmfewshot_ext.models.options import Role
from mmfewshot_ext.registry import MODELS
from mmfewshot_ext.structures import Encoded

from .vector_head import VectorHead, class_means, cosines

ROWS_AT_A_TIME = 1024  # of the distances between queries, so that memory grows linearly


@MODELS.register_module()
class LaplacianShotHead(VectorHead):
    """Transductive, and has no weights.

    Args:
        steps: The most updates. They stop earlier once the objective no longer changes.
        num_neighbours: How many other queries pull on each query. The authors' ``knn`` counts
            the query itself, so it is one more.
        neighbour_weight: How hard they pull, which is the paper's lambda.
        **options: ``center`` and ``normalize``, as in :class:`VectorHead`.
    """

    transductive = True
    option_roles: ClassVar = dict.fromkeys(
        ("steps", "num_neighbours", "neighbour_weight"), Role.OUTPUT
    )

    def __init__(
        self,
        steps: int = 20,
        num_neighbours: int = 2,
        neighbour_weight: float = 0.7,
        **options: Any,
    ):
        super().__init__(**options)
        self.steps = steps
        self.num_neighbours = num_neighbours
        self.neighbour_weight = neighbour_weight

    def forward(self, support: Encoded, queries: Tensor) -> Tensor:
        """Logits, Q x W, for the whole set of queries."""
        queries = self.vectors(queries)
        classes = _corrected_means(support["examples"], support["members"], queries)
        closeness = -torch.cdist(queries, classes).square()
        neighbours = self._neighbours(queries)

        def logits_given(logits: Tensor) -> Tensor:
            return closeness + self.neighbour_weight * logits.softmax(1)[neighbours].sum(1)

        logits, previous = closeness, math.inf
        for step in range(self.steps):
            logits = logits_given(logits)
            bound = (logits.softmax(1) * (logits.log_softmax(1) - logits_given(logits))).sum()
            if step > 1 and abs(float(bound) - previous) <= 1e-6 * abs(previous):
                break
            previous = float(bound)
        return logits

    def _neighbours(self, queries: Tensor) -> Tensor:
        """The Q x k indices of each query's nearest other queries."""
        count = min(self.num_neighbours + 1, len(queries))
        nearest = [
            torch.cdist(rows, queries).topk(count, largest=False).indices
            for rows in queries.split(ROWS_AT_A_TIME)
        ]
        return torch.cat(nearest)[:, 1:]


def _corrected_means(examples: Tensor, members: Tensor, queries: Tensor) -> Tensor:
    """Weighted means of each class's examples, and of the queries that are nearest to it."""
    vectors = torch.cat([examples, queries + (examples.mean(0) - queries.mean(0))])
    weights = cosines(vectors, class_means(examples, members)).exp()
    guesses = F.one_hot(weights[len(examples) :].argmax(1), members.shape[1])
    return class_means(vectors, weights * torch.cat([members, guesses]))
