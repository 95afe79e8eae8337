"""Segmentation with no training, by matching the patches of a frozen vision transformer."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from mmfewshot_ext.models.layers.patch_matcher import PatchMatcher
from mmfewshot_ext.registry import MODELS
from mmfewshot_ext.structures import Encoded

from .base import FewShotSegmentor


@MODELS.register_module()
class DenseMatchingSegmentor(FewShotSegmentor):
    """A :class:`PatchMatcher` by itself, which is quick and suits everyday objects.

    Args:
        backbone: Config of a :class:`TimmViT`. Its last map is matched.
        threshold: A query whose confidence is lower comes back empty.

    The other arguments are those of :class:`PatchMatcher`.
    """

    needs_checkpoint = False
    align_corners = False
    passes_options_to = PatchMatcher

    def __init__(
        self,
        backbone: dict,
        threshold: float = 0.5,
        data_preprocessor: dict | None = None,
        init_cfg: dict | None = None,
        **options: Any,
    ):
        super().__init__(threshold, data_preprocessor, init_cfg)
        self.backbone = MODELS.build(backbone)
        self.matcher = PatchMatcher(**options)

    def encode_shots(self, images: Tensor, masks: Tensor) -> list[Encoded]:
        return self.matcher.encode_shots(self.backbone(images)[-1].float(), masks, self.backbone)

    def merge_shots(self, shots: Sequence[Encoded]) -> Encoded:
        return self.matcher.merge_shots(shots)

    def encode_query(self, images: Tensor) -> Encoded:
        return self.matcher.encode_query(self.backbone(images)[-1].float(), images)

    def compare(self, supports: Sequence[Encoded], query: Encoded) -> dict[str, Tensor]:
        """``logits``, Q x 2 x 4h x 4w and on one scale for all classes, and ``confidence``."""
        if len(supports) > 1:
            rows = zip(supports, *(value.split(1) for value in query.values()), strict=True)
            each = [self.compare([one], dict(zip(query, row, strict=True))) for one, *row in rows]
            return {key: torch.cat([outputs[key] for outputs in each]) for key in each[0]}
        (support,) = supports
        scores, confidence = self.matcher.score(support, query)
        margin = self.matcher.margin(scores, scores.amax(1, keepdim=True))
        fine = self.matcher.enlarge(margin, query)
        return {"logits": torch.cat([-fine, fine], 1), "confidence": confidence}
