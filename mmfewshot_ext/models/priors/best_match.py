"""PFENet's prior mask: how like its best match in the support each query cell is."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from mmfewshot_ext.models.fast.linear import dot
from mmfewshot_ext.models.layers.feature_maps import FeatureMaps
from mmfewshot_ext.registry import MODELS
from mmfewshot_ext.structures import Encoded

from .base import Prior


@MODELS.register_module()
class BestMatchPrior(Prior):
    """The prior of PFENet, BAM and DBAM. It reads the last map, and has one channel."""

    def shots_from(self, maps: FeatureMaps, masks: Tensor) -> list[Encoded]:
        """A shot has the ``cells`` inside its mask."""
        compact = not (self.training and masks.is_cuda)
        return [{"cells": support_cells(*each, compact)} for each in maps.masked_last(masks)]

    def merge_shots(self, shots: Sequence[Encoded]) -> Encoded:
        """``owners`` gives the shot of each of the ``cells``."""
        cells = [shot["cells"] for shot in shots]
        owners = [
            part.new_full(part.shape[:1], number, dtype=torch.long)
            for number, part in enumerate(cells)
        ]
        return {"cells": torch.cat(cells), "owners": torch.cat(owners)}

    def query_from(self, maps: FeatureMaps) -> Encoded:
        return {"cells": unit_cells(maps[-1])}

    def forward(self, supports: Sequence[Encoded], query: Encoded, shot_weights: Tensor) -> Tensor:
        priors = [
            prior_masks(cells, support["cells"], support["owners"], shot_weights.shape[1])
            for cells, support in zip(query["cells"], supports, strict=True)
        ]
        return (torch.stack(priors) * shot_weights[..., None, None]).sum(1, keepdim=True)


def unit_cells(features: Tensor) -> Tensor:
    """... x C x h x w features as ... x h x w x C unit vectors."""
    return F.normalize(features.movedim(-3, -1).float(), dim=-1)


def support_cells(features: Tensor, mask: Tensor, compact: bool = True) -> Tensor:
    """The unit vectors, n x C, of a C x h x w map inside its h x w mask.

    Masking makes all other cells zero, so one zero row stands for them. Counting the cells
    makes the host wait for a GPU, so without ``compact`` all the zero rows are kept.
    """
    cells, marked = features.movedim(0, -1), mask > 0
    inside = cells[marked] if compact else (cells * marked[..., None]).flatten(0, 1)
    return F.pad(F.normalize(inside.float(), dim=-1), (0, 0, 0, 1))


def prior_masks(query: Tensor, cells: Tensor, owners: Tensor, num_shots: int) -> Tensor:
    """One prior for each shot, K x h x w, each scaled to 0-1.

    Args:
        query: h x w x C unit vectors.
        cells: M x C, the :func:`support_cells` of all shots.
        owners: M, the shot of each cell.
        num_shots: K.
    """
    cosines = dot(cells, query.flatten(0, 1)).float()  # M x hw
    best = cosines.new_zeros(num_shots, cosines.shape[1])
    best = best.scatter_reduce(0, owners[:, None].expand_as(cosines), cosines, "amax")
    low, high = best.amin(1, keepdim=True), best.amax(1, keepdim=True)
    return ((best - low) / (high - low + 1e-7)).unflatten(1, query.shape[:2])
