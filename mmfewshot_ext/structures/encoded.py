"""Encoded supports and queries are flat dicts of tensors: they cache, save and export as such."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from mmfewshot_ext.errors import FewShotError, some_of

Encoded = dict[str, Tensor]


def stack(parts: Sequence[Encoded]) -> Encoded:
    """Stack encodings along a new first axis."""
    return {key: torch.stack([part[key] for part in parts]) for key in parts[0]}


def unbind(batch: Encoded) -> list[Encoded]:
    """Split a batch of encodings along the first axis."""
    rows = zip(*(value.unbind() for value in batch.values()), strict=True)
    return [dict(zip(batch, row, strict=True)) for row in rows]


def stack_images(images: Sequence[np.ndarray]) -> np.ndarray:
    """Stack outputs of a pipeline, which must have brought them to one size."""
    sizes = dict.fromkeys(f"{image.shape[1]}x{image.shape[0]}" for image in images)
    if len(sizes) > 1:
        raise FewShotError(
            f"The pipeline must bring all images to one size, but it gives {some_of(sizes, 3)}"
        )
    return np.stack(images)
