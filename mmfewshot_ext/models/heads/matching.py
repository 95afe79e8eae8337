"""Vinyals et al., "Matching Networks for One Shot Learning" (NeurIPS 2016).

A query attends to all the examples, and a class's probability is the attention that its examples
get. Two LSTMs first put examples and queries in the context of the whole support.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmfewshot_ext.compat import is_compiling
from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.registry import MODELS
from mmfewshot_ext.structures import Encoded

from .vector_head import VectorHead


@MODELS.register_module()
class MatchingHead(VectorHead):
    """Matching Networks with full context embeddings, which are trained on episodes.

    Args:
        in_channels: The length of an image's flattened features.
        steps: How often a query reads the support. ``None`` reads it once for each example,
            as EasyFSL does. Only a fixed number can be exported.
        **options: ``center`` and ``normalize``, as in :class:`VectorHead`.
    """

    def __init__(self, in_channels: int, steps: int | None = None, **options: Any):
        super().__init__(**options)
        self.steps = steps
        self.example_lstm = nn.LSTM(in_channels, in_channels, bidirectional=True)
        self.query_cell = nn.LSTMCell(2 * in_channels, in_channels)

    def fit(self, features: Tensor, labels: Tensor, num_classes: int) -> Encoded:
        """The ``examples``, each in the context of the others, and their one-hot ``members``."""
        support = super().fit(features, labels, num_classes)
        examples = support["examples"]
        if examples.shape[1] != self.example_lstm.input_size:
            raise FewShotError(
                f"model.head.in_channels is {self.example_lstm.input_size}, but an image's "
                f"features have {examples.shape[1]} values"
            )
        forwards, backwards = self.example_lstm(examples)[0].chunk(2, dim=1)
        return dict(support, examples=examples + forwards + backwards)

    def forward(self, support: Encoded, queries: Tensor) -> Tensor:
        """Log-probabilities, Q x W."""
        if self.steps is None and is_compiling():  # a graph would fix the number of examples
            raise FewShotError("To export or compile Matching Networks, set model.head.steps=N")
        examples, queries = support["examples"], self.vectors(queries)
        hidden, cell = queries, torch.zeros_like(queries)
        for _ in range(len(examples) if self.steps is None else self.steps):
            read = (hidden @ examples.T).softmax(1) @ examples
            hidden, cell = self.query_cell(torch.cat([queries, read], dim=1), (hidden, cell))
            hidden = hidden + queries
        # A query keeps its length, or the softmax of cosines could never be sharp.
        attention = (hidden @ F.normalize(examples).T).softmax(1)
        return (attention @ support["members"] + 1e-6).log()

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        """The negative log-probability of the true classes."""
        return F.nll_loss(logits, labels)
