"""Regions that were drawn in a labelling tool, and how they are painted into masks.

Geometry is checked only when it is painted, since most of a large file is about other images.
"""

import math
import unicodedata
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw
from pycocotools import mask as rle_tools

from mmfewshot_ext.io.files import reading

OBJECT = "object"
"""The name of a class that was given none."""
IGNORED, BACKGROUND = "__ignore__", "_background_"  # as in LabelMe

Size = tuple[int, int]
"""A height and a width."""
Painter = Callable[[ImageDraw.ImageDraw, Size, int], None]
"""Paints a region with a value, on a canvas of that size."""


class Region(NamedTuple):
    """One shape of a class. Shapes of one class that share a ``group`` are one object.

    ``drawn_as`` is ``"boxes"``, ``"lines"`` or ``"points"`` for a shape that is no true outline.
    """

    name: str
    paint: Painter
    group: Hashable = None
    drawn_as: str | None = None


@dataclass
class Shapes:
    """One image's regions.

    Attributes:
        source: The file that holds them, or what else errors call them.
        size: The (height, width) that they were drawn for, if the file states it.
        regions: In the order in which they are painted.
        checked: Someone saved this file for this image, so having no regions is a statement.
            Exports that list every image, labelled or not, leave it false.
        image: The image that they were drawn on, if the file gives a path to it.
        from_label_studio: Label Studio exported them, so their image's name and folder are its own.
        spare_boxes: The number of Label Studio's rectangles that are not among the regions.
    """

    source: str | Path
    size: Size | None = None
    regions: list[Region] = field(default_factory=list)
    checked: bool = False
    image: Path | None = None
    from_label_studio: bool = False
    spare_boxes: int = 0

    @property
    def names(self) -> set[str]:
        """The classes that have a region."""
        return {region.name for region in self.regions} - {IGNORED, BACKGROUND}

    def paint(self, values: Sequence[int | None], size: Size, mode: str = "L") -> np.ndarray:
        """Paint each region with its value, on zeros. A region whose value is None is skipped."""
        canvas = Image.new(mode, size[::-1])
        draw = ImageDraw.Draw(canvas)
        with reading(self.source, "annotations"):
            for region, value in zip(self.regions, values, strict=True):
                if value is not None:
                    region.paint(draw, size, value)
        return np.array(canvas)


def clean_name(name: object) -> str:
    """A class's name without outer spaces, and with its accents in one form."""
    if not isinstance(name, str | int | float | np.generic) or not str(name).strip():
        raise ValueError("a class has no name")
    return unicodedata.normalize("NFC", str(name)).strip()


def from_boxes(boxes: Any, source: str) -> Shapes:
    """From one (x1, y1, x2, y2) or several, or from a dict of those by class."""
    named = boxes if isinstance(boxes, Mapping) else {OBJECT: boxes}
    with reading(source, "x1, y1, x2, y2"):
        rows = {name: np.atleast_2d(value) for name, value in named.items() if len(value)}
        regions = [
            Region(clean_name(name), box(row), drawn_as="boxes")
            for name in rows
            for row in rows[name]
        ]
    return Shapes(source, None, regions, checked=True)


def positions(values: Any, size: Size, kind: str, in_pixels: bool = False) -> np.ndarray:
    """Coordinates as N x 2 (x, y) in pixels, if they can be meant for an image of this size.

    Unless they are known to be ``in_pixels``, those that look like fractions of it are refused.
    """
    numbers = np.asarray(values, float).ravel()
    shown = f"the {kind} {', '.join(f'{n:g}' for n in numbers[:8])}"
    if len(numbers) > 8:
        shown += "..."
    if not len(numbers) or len(numbers) % 2 or not (np.abs(numbers) < 1e6).all():
        raise ValueError(f"{shown} is not a list of x and y positions")
    points = numbers.reshape(-1, 2)
    has_fractions = (numbers.round(6) % 1).any()  # a tool that stores percentages gives 0.999...
    if not in_pixels and len(points) > 1 and numbers.max() <= 1.01 and has_fractions:
        raise ValueError(f"{shown} is in fractions of the image, and not in pixels")
    low, high = points.min(0) - 1, points.max(0) + 1
    inside = (np.minimum(high, np.add(size[::-1], 1)) - np.maximum(low, -1)).clip(0)
    if inside.prod() < (high - low).prod() / 2:
        raise ValueError(
            f"{shown} lies mostly outside the image of {size[1]}x{size[0]} pixels. "
            "Was it drawn on a larger copy?"
        )
    return points


def box(corners: Any) -> Painter:
    """A box (x1, y1, x2, y2), without the column ``x2`` and the row ``y2``."""

    def paint(draw: ImageDraw.ImageDraw, size: Size, value: int) -> None:
        points = positions(corners, size, "box")
        if len(points) != 2 or (points[1] <= points[0]).any():
            raise ValueError(
                f"the box {points.ravel().tolist()} is not x1, y1, x2, y2, or is empty"
            )
        first = points[0].round()
        draw.rectangle([*first, *np.maximum(points[1].round() - 1, first)], value)

    return paint


def polygon(outline: Any, in_pixels: bool = False) -> Painter:
    """A polygon that covers the pixels that it does in COCO's own tools."""

    def paint(draw: ImageDraw.ImageDraw, size: Size, value: int) -> None:
        points = positions(outline, size, "polygon", in_pixels)
        # Only its bounding box is rasterised, so thousands of small objects stay quick.
        corner = (np.floor(points.min(0)) - 1).clip(0).astype(int)
        width, height = (np.minimum(np.ceil(points.max(0)) + 1, size[::-1]) - corner).astype(int)
        if len(points) > 2 and min(height, width) > 0:
            (rle,) = rle_tools.frPyObjects([(points - corner).ravel().tolist()], height, width)
            draw.bitmap(corner.tolist(), Image.fromarray(rle_tools.decode(rle) > 0), value)

    return paint


def run_lengths(rle: Mapping[str, Any]) -> Painter:
    """A mask in either of COCO's two run-length forms."""

    def paint(draw: ImageDraw.ImageDraw, size: Size, value: int) -> None:
        runs, packed = rle["counts"], rle
        if tuple(rle["size"]) != size:
            raise ValueError(f"a mask of {rle['size']} is for an image of {list(size)}")
        if isinstance(runs, list):
            if sum(runs) != math.prod(size):
                raise ValueError(f"a mask's run lengths do not fill an image of {list(size)}")
            packed = rle_tools.frPyObjects(rle, *size)
        left, top, width, height = rle_tools.toBbox(packed).astype(int).tolist()
        inside = rle_tools.decode(packed)[top : top + height, left : left + width] > 0
        if inside.size:
            draw.bitmap((left, top), Image.fromarray(inside), value)

    return paint
