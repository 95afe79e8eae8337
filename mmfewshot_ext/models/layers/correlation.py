"""HSNet's correlations between all pairs of a support cell and a query cell.

Masking makes most of a support's cells zero, so a support is kept as a pair of tensors:

- ``cells``, T x M x C: in each of T maps, the unit vectors of the cells inside the masks, and a
  zero vector that stands for all the others.
- ``slots``, K x h x w: for each cell of each of K shots, which of those M it is.
"""

import itertools
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from mmfewshot_ext.models.fast.linear import dot


def unit_vectors(cells: Tensor) -> Tensor:
    """Divide ... x C vectors by their lengths plus 1e-5."""
    return cells / (torch.linalg.vector_norm(cells, dim=-1, keepdim=True) + 1e-5)


def masked_cells(maps: Sequence[Tensor], mask: Tensor, compact: bool) -> tuple[Tensor, Tensor]:
    """The ``cells`` and ``slots`` of one shot, from T maps of C x h x w and an h x w mask.

    Counting the cells inside the mask makes the host wait for a GPU, so without ``compact``
    every cell has a slot of its own.
    """
    marked = mask > 0 if compact else torch.ones_like(mask, dtype=torch.bool)
    inside = marked if compact else ...
    cells = torch.stack([each.movedim(0, -1)[inside] for each in maps]) * mask[inside][..., None]
    slots = marked.flatten().cumsum(0).view_as(marked) * marked
    return F.pad(unit_vectors(cells.flatten(1, -2)), (0, 0, 1, 0)), slots[None]


def join_slots(slots: Sequence[Tensor], cells: Sequence[Tensor]) -> Tensor:
    """The ``slots`` of several supports, as they are once their ``cells`` have been joined."""
    starts = itertools.accumulate((each.shape[1] for each in cells), initial=0)
    return torch.cat([each + start for each, start in zip(slots, starts, strict=False)])


def correlate(cells: Sequence[Tensor], slots: Sequence[Tensor], queries: Tensor) -> Tensor:
    """The cosines between Q supports and their queries, with the negative ones set to zero.

    Args:
        cells: Those of each support.
        slots: Those of each support.
        queries: Q x T x h x w x C unit vectors.

    Returns:
        A volume, as ``conv4d`` describes it, with T channels and an entry for each shot.
    """
    cosines = [
        torch.stack([dot(a, b.flatten(0, 1)) for a, b in zip(own, query, strict=True)], dim=-1)
        for own, query in zip(cells, queries, strict=True)
    ]
    rows = torch.cat(cosines).float().relu_().unflatten(1, queries.shape[2:4])
    joined = join_slots(slots, cells)
    return rows.index_select(0, joined.flatten()).unflatten(0, joined.shape)
