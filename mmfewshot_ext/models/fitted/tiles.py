"""Cutting a grid of patches into overlapping tiles, and joining the tiles' maps without seams."""

import itertools
from typing import NamedTuple

import torch
from torch import Tensor

from .scale import VIEW, Shape

MARGIN = 2  # patches by which a tile reaches into each of its neighbours


class Tile(NamedTuple):
    """A rectangle in a grid of patches.

    Its methods work on any map that covers the same image as the grid, at any resolution.
    """

    grid: Shape
    rows: range
    columns: range

    @property
    def shape(self) -> Shape:
        return len(self.rows), len(self.columns)

    def grown(self, margin: int = MARGIN) -> "Tile":
        """This tile with a margin, as far as the grid reaches."""
        rows, columns = (
            range(max(span.start - margin, 0), min(span.stop + margin, length))
            for span, length in zip((self.rows, self.columns), self.grid, strict=True)
        )
        return Tile(self.grid, rows, columns)

    def bounds(self, shape: tuple[int, ...]) -> tuple[slice, slice]:
        """The tile's rows and columns in a map of this shape."""
        rows, columns = (
            slice(span.start * size // length, -(-span.stop * size // length))
            for span, length, size in zip(self[1:], self.grid, shape[-2:], strict=True)
        )
        return rows, columns

    def crop(self, maps: Tensor) -> Tensor:
        """A view of the part of ... x H x W maps that the tile covers."""
        rows, columns = self.bounds(maps.shape)
        return maps[..., rows, columns]


def cut(grid: Shape, side: float = VIEW) -> list[Tile]:
    """Tiles of about ``side`` patches, which cover the grid and do not overlap until they grow."""

    def spans(length: int) -> list[range]:
        count = max(round(length / side), 1)
        edges = [index * length // count for index in range(count + 1)]
        return list(itertools.starmap(range, itertools.pairwise(edges)))

    return [Tile(grid, rows, columns) for rows in spans(grid[0]) for columns in spans(grid[1])]


def join(tiles: list[Tile], parts: list[Tensor]) -> Tensor:
    """One ... x H x W map from the maps of grown tiles. Where two overlap, one fades into the next.

    Each part has the same whole number of cells for a patch.
    """
    if len(parts) == 1:
        return parts[0]
    cells, (height, width) = parts[0].shape[-1] // tiles[0].shape[1], tiles[0].grid
    joined = parts[0].new_zeros(*parts[0].shape[:-2], height * cells, width * cells)
    for tile, part in zip(tiles, parts, strict=True):
        down, across = (
            _fade(span, length, cells, part.device)
            for span, length in zip(tile[1:], tile.grid, strict=True)
        )
        rows, columns = tile.bounds(joined.shape)
        joined[..., rows, columns] += part * (down[:, None] * across)
    return joined


def _fade(span: range, length: int, cells: int, device: torch.device) -> Tensor:
    """Weights along one side of a grown tile. With its neighbours' weights they sum to 1."""
    inwards = (torch.arange(len(span) * cells, device=device) + 0.5) / cells
    rising = (inwards / (2 * MARGIN)).clamp(max=1)
    flat = torch.ones_like(rising)
    return (rising if span.start > 0 else flat) * (rising.flip(0) if span.stop < length else flat)
