"""The patch matcher as a prior, in a metric that training measures. This is not in any paper."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.models.layers.feature_maps import FeatureMaps
from mmfewshot_ext.models.layers.part_whitening import PartWhitening
from mmfewshot_ext.models.layers.patch_matcher import PatchMatcher, without_positions
from mmfewshot_ext.registry import MODELS
from mmfewshot_ext.structures import Encoded

from .base import Prior

SHARPNESS = 3.0  # log-odds for each unit of the matcher's margin


@MODELS.register_module()
class MatchingPrior(Prior):
    """:class:`PatchMatcher` on the last map of a :class:`TimmViT`, after :class:`PartWhitening`.

    It has two channels: each patch's chance of being on the class, and the matcher's confidence
    that the class is in the query at all. It pools the shots, so it does not weigh them.

    Args:
        in_channels: Of the last map.
        whitening: The ``strength`` of the whitening. With 0, this is the untrained matcher.
    """

    positions: Tensor

    def __init__(self, in_channels: int, whitening: float = 3.0):
        super().__init__()
        self.matcher = PatchMatcher(position_rank=0)  # positions go before the whitening
        self.whitening = PartWhitening(in_channels, whitening)
        self.register_buffer("positions", torch.zeros(PatchMatcher.position_rank, in_channels))

    def _cells(self, maps: FeatureMaps) -> Tensor:
        """N x P x C unit vectors that do not tell where their patch is."""
        if self.training:
            if not hasattr(maps.backbone, "position_basis"):
                raise FewShotError("MatchingPrior needs a backbone of the type TimmViT")
            self.positions = maps.backbone.position_basis(len(self.positions))
        return without_positions(maps[-1].float().flatten(2).mT, self.positions)

    def shots_from(self, maps: FeatureMaps, masks: Tensor) -> list[Encoded]:
        """In training, a shot also has the ``covariance`` of its object's patches."""
        size = maps[-1].shape[2:]
        with _in_float32(masks):
            cells = self._cells(maps)
            whitened = self.whitening(cells).mT.unflatten(2, size)
            shots = self.matcher.encode_shots(whitened, masks[:, 0], maps.backbone)
            if self.training:
                areas = F.adaptive_avg_pool2d(masks, size).flatten(1)
                each = zip(shots, cells.expand(len(masks), -1, -1), areas, strict=True)
                for shot, own_cells, own_areas in each:
                    shot["covariance"] = self.whitening.covariance(own_cells, own_areas)
        return shots

    def merge_shots(self, shots: Sequence[Encoded]) -> Encoded:
        with _in_float32(shots[0]["foreground"]):
            support = self.matcher.merge_shots(shots, allow_empty=self.training)
        support["direction"] = support.pop("prototype")  # the meta learner has one of its own
        if self.training:
            support["covariances"] = torch.stack([shot["covariance"] for shot in shots])
        return support

    def query_from(self, maps: FeatureMaps) -> Encoded:
        """Scores spread among the query's patches by their plain features, as in the matcher."""
        with _in_float32(maps.images):
            query = self.matcher.encode_query(maps[-1].float(), maps.images)
            del query["features"]
            return query | {"cells": self.whitening(self._cells(maps))}

    def forward(self, supports: Sequence[Encoded], query: Encoded, shot_weights: Tensor) -> Tensor:
        priors = []
        with _in_float32(shot_weights):
            for row, support in enumerate(supports):
                scores, confidence = self.matcher.score(
                    dict(support, prototype=support["direction"]),
                    {"features": query["cells"][row, None], "affinity": query["affinity"][row]},
                )
                margin = self.matcher.margin(scores, scores.amax(1, keepdim=True))[0, :, 0]
                chance = (SHARPNESS * margin).sigmoid()
                priors.append(torch.stack([chance, confidence.expand_as(chance)]))
            if self.training:  # last, so that all of a step's images are seen in one metric
                self.whitening.learn(torch.cat([each["covariances"] for each in supports]))
        return torch.stack(priors).unflatten(2, query["upsampling"].shape[3:])

    def enlarge(self, logits: Tensor, query: Encoded) -> Tensor:
        """Four times as large, along the edges of the query's colours."""
        channels = [self.matcher.enlarge(each, query) for each in logits.float().unbind(1)]
        return torch.cat(channels, dim=1)


def _in_float32(like: Tensor) -> torch.autocast:
    """The matcher solves equations and takes exponentials, for which halves are too coarse."""
    return torch.autocast("cuda" if like.is_cuda else "cpu", enabled=False)
