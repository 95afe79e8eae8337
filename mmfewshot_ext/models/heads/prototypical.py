"""Snell et al., "Prototypical Networks" (NeurIPS 2017): the nearest class mean wins."""

import torch.nn.functional as F
from mmengine.model import BaseModule
from torch import Tensor

from mmfewshot_ext.registry import MODELS


@MODELS.register_module()
class PrototypicalHead(BaseModule):
    """Has no weights.

    Args:
        metric: ``"euclidean"`` (minus the squared distance) or ``"cosine"``.
        scale: Multiplies the logits.
    """

    def __init__(self, metric: str = "euclidean", scale: float = 1.0):
        super().__init__()
        if metric not in ("euclidean", "cosine"):
            raise ValueError(f"metric must be 'euclidean' or 'cosine', not {metric!r}")
        self.metric = metric
        self.scale = scale

    def forward(self, classes: Tensor, queries: Tensor) -> Tensor:
        """Logits, Q x W, from features of W x ... and Q x ..."""
        classes, queries = classes.flatten(1).float(), queries.flatten(1).float()
        if self.metric == "cosine":
            return self.scale * (F.normalize(queries)[:, None] * F.normalize(classes)).sum(-1)
        return -self.scale * (queries[:, None] - classes).square().sum(-1)

    def scores(self, logits: Tensor) -> Tensor:
        """Probabilities over the classes."""
        return logits.softmax(dim=-1)

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(logits, labels)
