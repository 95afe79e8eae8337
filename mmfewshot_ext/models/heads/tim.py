"""Boudiaf et al., "Transductive Information Maximization for Few-Shot Learning" (NeurIPS 2020).

A cosine classifier is fine-tuned to be right on the examples, to be sure of each query, and to
spread the queries evenly over the classes.
"""

from typing import Any, ClassVar

import torch.nn.functional as F
from torch import Tensor

from mmfewshot_ext.models.options import Role
from mmfewshot_ext.registry import MODELS
from mmfewshot_ext.structures import Encoded

from .vector_head import VectorHead, class_means, cosines, fine_tune


@MODELS.register_module()
class TIMHead(VectorHead):
    """Transductive, and has no weights. It expects about as many queries of each class.

    Args:
        steps: The number of Adam steps.
        lr: Their learning rate.
        scale: Multiplies the cosines before the softmax.
        example_weight: The weight of the cross-entropy on the examples.
        balance_weight: The weight of the entropy of the queries' mean prediction.
        certainty_weight: The weight of the mean entropy of each query's prediction.
        **options: ``center`` and ``normalize``, as in :class:`VectorHead`.
    """

    transductive = True
    option_roles: ClassVar = dict.fromkeys(
        ("steps", "lr", "scale", "example_weight", "balance_weight", "certainty_weight"),
        Role.OUTPUT,
    )

    def __init__(
        self,
        steps: int = 50,
        lr: float = 1e-4,
        scale: float = 10.0,
        example_weight: float = 1.0,
        balance_weight: float = 1.0,
        certainty_weight: float = 0.1,
        **options: Any,
    ):
        super().__init__(**options)
        self.steps = steps
        self.lr = lr
        self.scale = scale
        self.example_weight = example_weight
        self.balance_weight = balance_weight
        self.certainty_weight = certainty_weight

    def forward(self, support: Encoded, queries: Tensor) -> Tensor:
        """Logits, Q x W, for the whole set of queries."""
        queries = self.vectors(queries)
        data = support["examples"], support["members"]
        classes = fine_tune(class_means(*data), self._cost, (*data, queries), self.steps, self.lr)
        return self.scale * cosines(queries, classes)

    def _cost(self, classes: Tensor, examples: Tensor, members: Tensor, queries: Tensor) -> Tensor:
        error = F.cross_entropy(self.scale * cosines(examples, classes), members)
        predictions = (self.scale * cosines(queries, classes)).softmax(1)
        return (
            self.example_weight * error
            - self.balance_weight * _entropy(predictions.mean(0))
            + self.certainty_weight * _entropy(predictions).mean()
        )


def _entropy(probabilities: Tensor) -> Tensor:
    return -(probabilities * (probabilities + 1e-12).log()).sum(-1)
