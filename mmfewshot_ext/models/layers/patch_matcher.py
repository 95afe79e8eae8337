"""Finding a class by matching the patches of a frozen vision transformer, with no training.

A query patch is scored by a ridge regression fitted to the support, by the vote of the support's
exemplars that resemble it, and by whether the class's exemplars choose it in return. The scores
spread among the query's similar patches, and are cut at a level that follows their peak.

Axes: Q queries, P = h x w patches, C channels, E exemplars.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.models.fast.linear import dot
from mmfewshot_ext.structures import Encoded

from . import guidance
from .exemplars import summarise

# A mask's two sides, by label. The background is more varied, and gets more exemplars.
SIDES = {"background": 0, "foreground": 1}
EXEMPLAR_FACTOR = {"background": 2, "foreground": 1}
UNKNOWN_WEIGHT = 0.35  # of the background's standing vote, cast at `unknown_similarity`


@dataclass(frozen=True)
class PatchMatcher:
    """Matches N x C x h x w feature maps. The defaults suit DINOv2-S's last block at 448 x 448.

    Args:
        position_rank: How many directions that encode a patch's position are left out of
            matching. With 0, any backbone will do.
        ridge: The regression's penalty, for features of length 1.
        shot_exemplars: Foreground exemplars kept of a shot, with twice as many of background.
        max_exemplars: Likewise of a whole support, whose size is thus fixed.
        vote_sharpness: Inverse temperature of a patch's choice among the exemplars.
        return_sharpness: Inverse temperature of an exemplar's choice among the patches.
        unknown_similarity: A patch less similar than this to every exemplar votes background.
        vote_weight: Of the vote, beside the regression's weight of 1.
        mutual_weight: Of the vote times the exemplars' choice in return.
        sigmas: The reach of smoothing in features, normalised colour and patches.
        smoothing_steps: Steps of the random walk over the query's patches.
        edge_sigma: The difference in normalised colour that upsampling takes for an edge.
        cut: A patch is foreground above ``cut[0] + cut[1] * peak score``.
        presence: With K shots, the confidence is 0.5 where the best region's likeness to the
            class is ``presence[0] - presence[1] / K``.
    """

    position_rank: int = 8
    ridge: float = 0.007
    shot_exemplars: int = 32
    max_exemplars: int = 160
    vote_sharpness: float = 20.0
    return_sharpness: float = 7.0
    unknown_similarity: float = 0.2
    vote_weight: float = 1.1
    mutual_weight: float = 5.5
    sigmas: tuple[float, float, float] = (0.325, 0.62, 5.8)
    smoothing_steps: int = 10
    edge_sigma: float = 0.5
    cut: tuple[float, float] = (0.65, 0.24)
    presence: tuple[float, float] = (0.65, 0.32)

    def encode_shots(self, maps: Tensor, masks: Tensor, backbone: Any) -> list[Encoded]:
        """Each side's moments and exemplars. A side weighs 1, or its area if under one patch."""
        positions = maps.new_zeros(1, maps.shape[1])
        if self.position_rank:
            positions = backbone.position_basis(self.position_rank)
        features = without_positions(maps.flatten(2).mT, positions).expand(len(masks), -1, -1)
        shots, (height, width) = [], maps.shape[2:]
        for patches, mask in zip(features, masks, strict=True):
            shot = {"positions": positions}
            for side, label in SIDES.items():
                area = F.adaptive_avg_pool2d((mask[None] == label).float(), (height, width))
                weights = area.flatten() / area.sum().clamp(min=1)
                weighted = patches.T * weights
                shot[f"{side}_filling"] = (weights * area.flatten()).sum()
                shot[f"{side}_sum"] = weighted.sum(1)
                shot[f"{side}_gram"] = dot(weighted, patches.T).float()
                count = self.shot_exemplars * EXEMPLAR_FACTOR[side]
                shot[side], shot[f"{side}_weights"] = summarise(patches, weights, count)
            shots.append(shot)
        return shots

    def merge_shots(self, shots: Sequence[Encoded], allow_empty: bool = False) -> Encoded:
        """Fit the regression with both sides weighing the same, and pool the exemplars.

        With ``allow_empty``, masks without a pixel of the class give a support that finds nothing.
        """
        # Clustering depends on the order of its points, so give the shots one of their own.
        shots = sorted(shots, key=lambda shot: [shot[f"{side}_sum"].tolist() for side in SIDES])
        support, totals = {"positions": shots[0]["positions"]}, {}
        for side in SIDES:
            points = torch.cat([shot[side] for shot in shots])
            weights = torch.cat([shot[f"{side}_weights"] for shot in shots])
            total = weights.sum()
            if side == "foreground" and not allow_empty and total == 0:
                raise FewShotError("No support mask has a pixel of the class")
            # Where masks leave no background, the origin stands in for it.
            totals[side] = total.clamp(min=1e-12 if side == "foreground" else 1)
            count = self.max_exemplars * EXEMPLAR_FACTOR[side]
            support[side], weights = summarise(points, weights, count)
            support[f"{side}_weights"] = weights / totals[side]

        def mean(side: str, name: str) -> Tensor:
            return sum(shot[f"{side}_{name}"] for shot in shots) / totals[side]

        target = mean("foreground", "sum")
        centre = (target + mean("background", "sum")) / 2
        gram = (mean("foreground", "gram") + mean("background", "gram")) / 2
        covariance = gram - torch.outer(centre, centre)
        covariance.diagonal().add_(self.ridge)
        slope = torch.linalg.solve(covariance, target - centre)
        return support | {
            "slope": slope,
            "intercept": -(centre * slope).sum(),
            "prototype": F.normalize(target, dim=0),
            "shots": totals["foreground"].clamp(min=1),
            # Smoothing would erase objects that are too small or thin to fill their patches.
            "smoothing": (mean("foreground", "filling") / 0.75).clamp(max=1) ** 2.5,
        }

    def encode_query(self, maps: Tensor, images: Tensor) -> Encoded:
        """``features`` (Q x P x C), their ``affinity`` (Q x P x P) and ``upsampling`` weights."""
        height, width = maps.shape[2:]
        features = F.normalize(maps.flatten(2).mT, dim=2)
        colours = guidance.patch_colours(images, height, width)
        axes = [torch.arange(side, device=maps.device) - side / 2 for side in (height, width)]
        grid = torch.stack(torch.meshgrid(axes, indexing="ij"), 2).reshape(1, -1, 2)
        parts = features, colours.mean(2).flatten(2).mT, grid.expand(maps.shape[0], -1, -1)
        points = torch.cat([x / sigma for x, sigma in zip(parts, self.sigmas, strict=True)], 2)
        return {
            "features": features,
            "affinity": guidance.gaussian_affinity(points),
            "upsampling": guidance.upsampling_weights(colours, self.edge_sigma),
        }

    def score(self, support: Encoded, query: Encoded) -> tuple[Tensor, Tensor]:
        """Each patch's score, Q x P x 1, and each query's confidence that the class is there."""
        features = without_positions(query["features"], support["positions"])
        vote, chosen = self._votes(support, features)
        scores = dot(features, support["slope"][None]) + support["intercept"]  # Q x P x 1
        scores = scores + vote * (self.vote_weight + self.mutual_weight * chosen)
        for _ in range(self.smoothing_steps):
            scores = scores + support["smoothing"] * (query["affinity"] @ scores - scores)
        margin = self.margin(scores, scores.amax(1, keepdim=True))
        return scores, self._confidence(support, features, vote, margin)

    def margin(self, scores: Tensor, peak: Tensor) -> Tensor:
        """Scores less the cut for an image whose best score is ``peak``: positive on the class."""
        return scores - self.cut[0] - self.cut[1] * peak

    def enlarge(self, values: Tensor, query: Encoded) -> Tensor:
        """Q x P x 1 values as Q x 1 x 4h x 4w maps, whose edges follow the query's colours."""
        weights = query["upsampling"]
        return guidance.upsample(values.reshape(-1, 1, *weights.shape[3:]), weights)

    def _confidence(
        self, support: Encoded, features: Tensor, vote: Tensor, margin: Tensor
    ) -> Tensor:
        """Over 0.5 if the best region resembles the class, is not voted down and clears the cut."""
        region = (3 * margin).softmax(1).mT  # Q x 1 x P
        share = (region @ vote)[:, 0, 0]
        cosine = (F.normalize(region @ features, dim=2) * support["prototype"]).sum((1, 2))
        expected = self.presence[0] - self.presence[1] / support["shots"]
        likeness = cosine + 0.2 * share
        evidence = 13 * (likeness - expected), 10 * (share - 0.3), 3 * margin.amax((1, 2))
        return torch.stack(evidence).amin(0).sigmoid()

    def _votes(self, support: Encoded, features: Tensor) -> tuple[Tensor, Tensor]:
        """How much each patch chooses the class, and is chosen by it: Q x P x 1, in 0-1."""
        similarity = {side: dot(features, support[side]) for side in SIDES}  # Q x P x E
        votes = {}
        for side, values in similarity.items():
            kernel = (self.vote_sharpness * (values.float() - self.unknown_similarity)).exp()
            # The root lets a rare look-alike in the background outvote the class.
            votes[side] = (kernel * support[f"{side}_weights"].sqrt()).sum(2, keepdim=True)
        vote = votes["foreground"] / (votes["foreground"] + votes["background"] + UNKNOWN_WEIGHT)
        # Relative to each exemplar's best patch, so that many instances score as high as one.
        shortfall = similarity["foreground"] - similarity["foreground"].amax(1, keepdim=True)
        chosen = dot((self.return_sharpness * shortfall).exp(), support["foreground_weights"][None])
        return vote, chosen


def without_positions(features: Tensor, basis: Tensor) -> Tensor:
    """... x C features less their part along the orthonormal rows of ``basis``, at length 1."""
    return F.normalize(features - dot(dot(features, basis), basis.T), dim=-1)
