"""HSNet (Min et al., ICCV 2021): squeeze the correlations of all pairs of cells into a mask.

Each cell of the query is compared with each cell of the support, in many maps of a frozen
backbone. The maps of one size form a *level*, and there are three. 4D convolutions shrink the
support's axes of each level, the levels are added from coarse to fine, and a 2D decoder follows.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from mmfewshot_ext.compat import is_compiling
from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.models.layers.conv4d import Conv4dUnit, resize_query_axes
from mmfewshot_ext.models.layers.correlation import (
    correlate,
    join_slots,
    masked_cells,
    unit_vectors,
)
from mmfewshot_ext.models.layers.feature_maps import FeatureMaps
from mmfewshot_ext.models.layers.resize import resize
from mmfewshot_ext.registry import MODELS
from mmfewshot_ext.structures import Encoded

from .frozen_backbone import FrozenBackboneSegmentor, peak_probability

# The (kernel, stride) of the three units that squeeze each level, from the finest level on.
SQUEEZING = ((5, 4), (5, 4), (3, 2)), ((5, 4), (3, 2), (3, 2)), ((3, 2), (3, 2), (3, 2))
KEYS = [(f"cells_{level}", f"slots_{level}") for level in range(len(SQUEEZING))]


@MODELS.register_module()
class HSNet(FrozenBackboneSegmentor):
    """Each shot predicts a mask by itself, and the shots then :func:`vote`.

    Args:
        channels: The channels of the three units that squeeze a level. The decoder uses the last
            two.
        **options: See :class:`FrozenBackboneSegmentor`. Each level of the backbone must be half
            as wide as the one before. Its ``maps_per_level`` says how many maps each level has,
            as in :class:`TimmResNetBlocks`. Of any other backbone, the last three maps are used.
    """

    def __init__(self, channels: Sequence[int] = (16, 64, 128), **options: Any):
        super().__init__(**options)
        if len(channels) != 3:
            raise FewShotError(f"HSNet needs three numbers of channels, not {channels}")
        self.maps_per_level = getattr(self.backbone, "maps_per_level", (1, 1, 1))
        self.squeeze = nn.ModuleList()
        for count, units in zip(self.maps_per_level, SQUEEZING, strict=True):
            widths = zip(itertools.pairwise([count, *channels]), units, strict=True)
            self.squeeze.append(nn.Sequential(*(Conv4dUnit(*a, *b) for a, b in widths)))
        _, narrow, wide = channels
        self.mix = nn.ModuleList(
            nn.Sequential(*(Conv4dUnit(wide, wide) for _ in range(3))) for _ in KEYS[1:]
        )
        self.decoder = nn.Sequential(
            *(nn.Conv2d(wide, wide, 3, padding=1), nn.ReLU(inplace=True)),
            *(nn.Conv2d(wide, narrow, 3, padding=1), nn.ReLU(inplace=True)),
            nn.Upsample(scale_factor=2, mode="bilinear", align_corners=True),
            *(nn.Conv2d(narrow, narrow, 3, padding=1), nn.ReLU(inplace=True)),
            nn.Conv2d(narrow, 2, 3, padding=1),
        )
        self.to(memory_format=torch.channels_last)

    def _levels(self, maps: FeatureMaps) -> list[list[Tensor]]:
        remaining = iter(maps[-sum(self.maps_per_level) :])
        levels = [list(itertools.islice(remaining, count)) for count in self.maps_per_level]
        widths = [level[0].shape[3] if level else 0 for level in levels]
        if any(coarse != (fine + 1) // 2 for fine, coarse in itertools.pairwise(widths)):
            raise FewShotError(
                "HSNet needs a backbone whose last three levels are each half as wide as the one "
                f"before, but they are {widths} cells wide"
            )
        return levels

    def shots_from(self, maps: FeatureMaps, masks: Tensor) -> list[Encoded]:
        """A shot has its ``mask``, and each level's cells and slots: see ``correlation``."""
        shots = [{"mask": mask > 0} for mask in masks]
        compact = not (self.training and masks.is_cuda)
        for level, (cells, slots) in zip(self._levels(maps), KEYS, strict=True):
            images = zip(*(each.expand(len(masks), -1, -1, -1) for each in level), strict=True)
            weights = resize(masks, level[0].shape[2:])[:, 0]
            for shot, own, mask in zip(shots, images, weights, strict=True):
                shot[cells], shot[slots] = masked_cells(own, mask, compact)
        return shots

    def shows_class(self, shot: Encoded) -> bool:
        return any(bool(shot[slots].any()) for _, slots in KEYS)

    def merge_shots(self, shots: Sequence[Encoded]) -> Encoded:
        shots = self.useful_shots(shots)
        if len({shot["mask"].shape for shot in shots}) > 1:
            raise FewShotError("HSNet needs a pipeline that brings all examples to one size")
        support = {"mask": torch.cat([shot["mask"] for shot in shots])}
        for cells, slots in KEYS:
            parts = [shot[cells] for shot in shots]
            support[cells] = torch.cat(parts, dim=1)
            support[slots] = join_slots([shot[slots] for shot in shots], parts)
        return support

    def query_from(self, maps: FeatureMaps) -> Encoded:
        """Each level's unit vectors, Q x maps x h x w x C."""
        return {
            cells: unit_vectors(torch.stack([each.movedim(1, -1) for each in level], dim=1).float())
            for level, (cells, _) in zip(self._levels(maps), KEYS, strict=True)
        }

    def compare(self, supports: Sequence[Encoded], query: Encoded) -> dict[str, Tensor]:
        """The ``logits`` have the input's size. ``shot_logits``, Q x K x 2 x h x w, are each
        shot's own as the decoder gave them."""
        supports = list(supports) * (len(query["cells_0"]) // len(supports))
        if self.training or is_compiling():
            shots = self._decode(supports, query).unflatten(0, (len(supports), -1))
        else:  # A shot's correlations take 100 MB at 400 x 400, so hold one shot's at a time.
            passes = zip(*map(_each_shot, supports), strict=True)
            shots = torch.stack([self._decode(each, query) for each in passes], dim=1)
        enlarged = resize(shots.flatten(0, 1).float().contiguous(), supports[0]["mask"].shape[1:])
        logits = vote(enlarged.unflatten(0, shots.shape[:2]))
        return {"logits": logits, "shot_logits": shots, "confidence": peak_probability(logits)}

    def _decode(self, supports: Sequence[Encoded], query: Encoded) -> Tensor:
        """The logits of every shot of every support, at twice the finest level's size."""
        *finer, volume = (
            squeeze(
                correlate([s[cells] for s in supports], [s[slots] for s in supports], query[cells])
            )
            for squeeze, (cells, slots) in zip(self.squeeze, KEYS, strict=True)
        )
        for mix, level in zip(self.mix, reversed(finer), strict=True):
            volume = mix(level + resize_query_axes(volume, level.shape[3:5]))
        return self.decoder(volume.mean((1, 2)).movedim(-1, 1))

    def losses(self, outputs: Encoded, truth: Tensor) -> dict[str, Tensor]:
        """Each shot's prediction has a loss of its own, since the vote comes after training."""
        shots = outputs["shot_logits"]
        truth = truth.repeat_interleave(shots.shape[1], dim=0)
        return super().losses({"logits": shots.flatten(0, 1)}, truth)


def _each_shot(support: Encoded) -> Iterator[Encoded]:
    for index in range(len(support["mask"])):
        shot = {}
        for cells, slots in KEYS:
            used, shot[slots] = support[slots][index, None].unique(return_inverse=True)
            shot[cells] = support[cells].index_select(1, used)
        yield shot


def vote(logits: Tensor) -> Tensor:
    """Combine the Q x K x 2 x H x W logits of K shots into Q x 2 x H x W.

    A pixel is foreground if it has at least half the votes of the image's most-voted pixel. If
    that takes n votes, the pixel's n-th most confident shot decides, so its margin is returned
    as the foreground's logit, beside zero for the background.
    """
    margins = logits[:, :, 1] - logits[:, :, 0]
    most = (margins > 0).sum(1, keepdim=True).amax((2, 3), keepdim=True).clamp(min=1)
    place = ((most - 1) // 2).expand(-1, -1, *margins.shape[2:])
    deciding = margins.sort(1, descending=True).values.gather(1, place)
    return torch.cat([torch.zeros_like(deciding), deciding], dim=1)
