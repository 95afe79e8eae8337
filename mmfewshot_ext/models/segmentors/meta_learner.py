"""A query decoded beside a prototype and a prior: PFENet's scheme, and BAM's meta learner."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from mmfewshot_ext.models.layers.feature_maps import FeatureMaps
from mmfewshot_ext.models.layers.pooling import masked_average
from mmfewshot_ext.models.layers.prior import prior_masks, support_cells, unit_cells
from mmfewshot_ext.models.layers.resize import resize
from mmfewshot_ext.registry import MODELS
from mmfewshot_ext.structures import Encoded, stack, unbind

from .frozen_backbone import FrozenBackboneSegmentor, peak_probability


@MODELS.register_module()
class MetaLearner(FrozenBackboneSegmentor):
    """The prototype is the mean of the support's mid features inside its mask. The prior says
    how like some part of the support each cell of the query's last map is.

    Args:
        meta_decoder: Config of a decoder such as :class:`MetaDecoder`. It returns logits, or a
            dict of ``logits`` and of auxiliary ones whose names start with ``aux_logits``.
        mid_indices: The maps that are the mid features, at the size of the first.
        **options: See :class:`FrozenBackboneSegmentor`.
    """

    def __init__(self, meta_decoder: dict, mid_indices: Sequence[int] = (3, 2), **options: Any):
        super().__init__(**options)
        self.meta_decoder = MODELS.build(meta_decoder)
        self.mid_indices = mid_indices
        self.to(memory_format=torch.channels_last)

    def _mid(self, maps: FeatureMaps) -> Tensor:
        size = maps[self.mid_indices[0]].shape[2:]
        return torch.cat([resize(maps[index], size) for index in self.mid_indices], dim=1)

    def shots_from(self, maps: FeatureMaps, masks: Tensor) -> list[Encoded]:
        """A shot has its ``prototype``, the ``area`` of its mask and the ``cells`` inside it.

        In training it keeps its ``features`` too, for losses on other prototypes.
        """
        features = self.meta_decoder.reduce_support(self._mid(maps))
        weights = resize(masks, features.shape[2:])
        batch = {"prototype": masked_average(features, weights), "area": weights.sum((1, 2, 3))}
        if self.training:
            batch["features"] = features.expand(len(masks), -1, -1, -1)
        compact = not (self.training and features.is_cuda)
        return [
            dict(shot, cells=support_cells(top, mask, compact))
            for shot, (top, mask) in zip(unbind(batch), maps.masked_last(masks), strict=True)
        ]

    def shows_class(self, shot: Encoded) -> bool:
        return bool(shot["area"] > 0)

    def merge_shots(self, shots: Sequence[Encoded]) -> Encoded:
        """The shots side by side. ``owners`` gives the shot of each of the ``cells``."""
        shots = self.useful_shots(shots)
        cells = [shot["cells"] for shot in shots]
        support = stack([{k: v for k, v in shot.items() if k != "cells"} for shot in shots])
        support["cells"] = torch.cat(cells)
        support["owners"] = torch.cat(
            [part.new_full(part.shape[:1], k, dtype=torch.long) for k, part in enumerate(cells)]
        )
        return support

    def query_from(self, maps: FeatureMaps) -> Encoded:
        features = self.meta_decoder.reduce_query(self._mid(maps))
        return {"features": features, "cells": unit_cells(maps[-1])}

    def compare(self, supports: Sequence[Encoded], query: Encoded) -> dict[str, Tensor]:
        """Also gives the ``prior``. Shots weigh the same, unless the query has ``shot_weights``."""
        features = query["features"]
        supports = list(supports) * (len(features) // len(supports))
        prototypes = torch.stack([support["prototype"] for support in supports])  # Q x K x C
        weights = query.get("shot_weights")
        if weights is None:
            weights = torch.zeros_like(prototypes[..., 0]).softmax(1)
        priors = [
            prior_masks(cells, support["cells"], support["owners"], prototypes.shape[1])
            for cells, support in zip(query["cells"], supports, strict=True)
        ]
        prior = (torch.stack(priors) * weights[..., None, None]).sum(1, keepdim=True)
        prior = resize(prior, features.shape[2:])
        decoded = self.meta_decoder(features, prototypes, weights, prior)
        outputs = decoded if isinstance(decoded, dict) else {"logits": decoded}
        confidence = peak_probability(outputs["logits"])
        return dict(outputs, prior=prior[:, 0], shot_weights=weights, confidence=confidence)
