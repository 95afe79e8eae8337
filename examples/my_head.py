"""A head of your own: cosine similarity, with a learnt weight on each channel."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmfewshot_ext.registry import MODELS


@MODELS.register_module()
class WeightedCosineHead(nn.Module):
    def __init__(self, in_channels: int, scale: float = 10.0):
        super().__init__()
        self.weights = nn.Parameter(torch.ones(in_channels))
        self.scale = scale

    def forward(self, classes: Tensor, queries: Tensor) -> Tensor:
        """Logits, Q x W, from maps of W x C x h x w and Q x C x h x w."""
        classes, queries = (F.normalize(x.mean((2, 3)) * self.weights) for x in (classes, queries))
        return self.scale * queries @ classes.T

    def scores(self, logits: Tensor) -> Tensor:
        return logits.softmax(1)

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(logits, labels)
