"""DBAM's prototypical feature optimisation module (Eq. 18-21).

The prototype of a query's predicted foreground is drawn towards its support's, and away from
the prototypes of base classes anywhere in the batch.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmfewshot_ext.models.layers.pooling import masked_average
from mmfewshot_ext.models.layers.resize import resize
from mmfewshot_ext.registry import MODELS
from mmfewshot_ext.structures import Encoded


def pfom_prototypes(
    supports: Sequence[Encoded], support_base_logits: Tensor, query: Encoded, outputs: Encoded
) -> tuple[Tensor, Tensor, Tensor]:
    """The arguments of :class:`PFOMLoss` for a batch of B episodes of K shots.

    Args:
        supports: Each has the ``prototype`` and ``features`` of its shots, and ``base_channel``.
        support_base_logits: BK x classes x h x w, the base learner's prediction on the shots.
        query: With the queries' ``features``.
        outputs: With the final ``logits``, ``base_logits`` and ``shot_weights``.
    """

    def base_prototypes(features: Tensor, base_logits: Tensor, own: Tensor) -> Tensor:
        labels = resize(base_logits, features.shape[2:]).argmax(1, keepdim=True)
        return masked_average(features, (labels > 0) & (labels != own[:, None, None, None]))

    weights = outputs["shot_weights"][..., None]  # B x K x 1
    positives = torch.stack([support["prototype"] for support in supports])
    in_supports = torch.stack(
        [
            base_prototypes(support["features"], logits, support["base_channel"])
            for support, logits in zip(
                supports, support_base_logits.chunk(len(supports)), strict=True
            )
        ]
    )
    channels = torch.cat([support["base_channel"] for support in supports])
    in_queries = base_prototypes(query["features"], outputs["base_logits"], channels)
    predicted = resize(outputs["logits"], query["features"].shape[2:]).argmax(1, keepdim=True)
    return (
        masked_average(query["features"], predicted),
        (positives * weights).sum(1),
        torch.cat([in_queries, (in_supports * weights).sum(1)]),
    )


@MODELS.register_module()
class PFOMLoss(nn.Module):
    """As printed, the denominator holds no positive, so the loss can be negative.

    Args:
        loss_weight: The paper's beta.
        temperature: Divides every cosine.
        include_positive: Add the positive to the denominator, as InfoNCE does.
    """

    def __init__(
        self, loss_weight: float = 0.01, temperature: float = 1.0, include_positive: bool = False
    ):
        super().__init__()
        self.loss_weight = loss_weight
        self.temperature = temperature
        self.include_positive = include_positive

    def forward(self, query: Tensor, support: Tensor, base: Tensor) -> Tensor:
        """The mean over the queries that have a prototype, a positive and a negative.

        Args:
            query: B x C prototypes. Here and below, a row of zeros is an empty mask's.
            support: B x C, the positives.
            base: M x C, the negatives of every query.
        """
        has_base = base.ne(0).any(1)
        counts = query.ne(0).any(1) & support.ne(0).any(1) & has_base.any()
        query, support, base = (F.normalize(rows.float()) for rows in (query, support, base))
        positive = (query * support).sum(1) / self.temperature
        logits = (query[:, None] * base).sum(2) / self.temperature
        logits = logits.masked_fill(~has_base, -1e30)
        if self.include_positive:
            logits = torch.cat([logits, positive[:, None]], dim=1)
        losses = torch.where(counts, logits.logsumexp(1) - positive, 0.0)
        return self.loss_weight * losses.sum() / counts.sum().clamp(min=1)
