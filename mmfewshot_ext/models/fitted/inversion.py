"""One more view of each example: a part of it, turned upside down, with dark and bright exchanged.

From bright cells on black alone, the regression learns that whatever is bright is a cell, and then
marks the whole of a bright slide. The photographic negative makes it rely on shape and texture too.
Turning it moves every object, so that a layout which all examples share tells less.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mmfewshot_ext.structures import Encoded

from . import views
from .tiles import Tile, cut

WEIGHT = 0.3  # of the negative, beside the example's weight of 1


class Inverted(NamedTuple):
    """The ``tile`` of an example that was inverted, and the backbone's view of the result."""

    tile: Tile
    whole: Tensor

    def features(self) -> Tensor:
        """Its patches, in the layout of :func:`views.patch_features`."""
        return views.patch_features(self.whole, views.unzoomed_detail(self.whole))

    def mask(self, mask: Tensor) -> Tensor:
        """The part of the example's mask that the view shows, turned as the view is."""
        return self.tile.crop(mask).flip(0, 1)


def read_inverted(backbone: Any, shots: Sequence[Encoded], zoom: int) -> Inverted:
    """Read the tile that shows the most of the classes, given one example's shot for each class."""
    rows, columns = (side * zoom for side in shots[0]["whole"].shape[3:])
    tiles = cut((rows, columns))
    areas = torch.stack(
        [torch.stack([(tile.crop(shot["mask"]) == 1).sum() for tile in tiles]) for shot in shots]
    )
    # Whole numbers add up to the same in any order of the classes.
    shares = areas * 2**20 // areas.sum(1, keepdim=True).clamp(min=1)
    tile = tiles[int(shares.sum(0).argmax())]
    whole = views.read_whole(backbone, -tile.crop(shots[0]["image"]).flip(2, 3), tile.shape)
    return Inverted(tile, whole.half())
