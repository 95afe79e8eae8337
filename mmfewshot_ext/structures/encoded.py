"""Encoded supports and queries are flat dicts of tensors: they cache, save and export as such."""

from collections.abc import Sequence

import torch
from torch import Tensor

Encoded = dict[str, Tensor]


def stack(parts: Sequence[Encoded]) -> Encoded:
    """Stack encodings along a new first axis."""
    return {key: torch.stack([part[key] for part in parts]) for key in parts[0]}


def unbind(batch: Encoded) -> list[Encoded]:
    """Split a batch of encodings along the first axis."""
    rows = zip(*(value.unbind() for value in batch.values()), strict=True)
    return [dict(zip(batch, row, strict=True)) for row in rows]
