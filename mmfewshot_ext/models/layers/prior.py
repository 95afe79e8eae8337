"""PFENet's prior mask: how like its best match in the support each query cell is."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .linear import dot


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
    low, high = torch.aminmax(best, dim=1, keepdim=True)
    return ((best - low) / (high - low + 1e-7)).unflatten(1, query.shape[:2])
