"""The size, place and shape of each object of a label map."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.io.images import PixelSize
from mmfewshot_ext.labelling.support import Support
from mmfewshot_ext.structures.objects import MaskObject

from .objects import NECKS, find_objects
from .shape import perimeter_of, pixels_in_hull, skeleton_length

COLUMNS = (
    *("class", "object", "area", "x1", "y1", "x2", "y2", "centre_x", "centre_y", "width", "height"),
    *("perimeter", "diameter", "major_axis", "minor_axis", "angle"),
    *("eccentricity", "circularity", "solidity", "at_border"),
)

GIVEN_UNIT = "custom"
"""What the tables call the unit of ``--pixel-size``, which only the user knows."""


def mean_columns(bands: int) -> list[str]:
    """The columns for an object's mean in each of an image's bands."""
    return [f"mean_{band}" for band in range(1, bands + 1)]


def given_pixel_size(size: Any) -> PixelSize | None:
    """The option ``pixel_size``: one positive number, or a width and a height."""
    if size is None:
        return None
    sides = np.ravel(size).tolist()
    are_numbers = all(isinstance(side, int | float) and 1e-100 < side < 1e100 for side in sides)
    if not (are_numbers and len(sides) in (1, 2)):
        raise FewShotError(
            f"The pixel size must be one or two numbers above 0, such as 0.25, not {size!r}"
        )
    return PixelSize() if set(sides) == {1} else PixelSize(sides[0], sides[-1], GIVEN_UNIT)


@dataclass(frozen=True)
class Ruler:
    """How the objects of an image are told apart and measured.

    Attributes:
        classes: Each class's name, by its label.
        necks: For the classes whose touching objects are split, see :func:`find_objects`.
        given_size: The size of a pixel that the user gave, which comes first.
        min_area: A smaller object does not count. It is in the square of the pixel's unit.
        stated_size: The size that the image's file states.
    """

    classes: Mapping[int, str]
    necks: Mapping[int, float]
    given_size: PixelSize | None = None
    min_area: float = 0
    stated_size: PixelSize | None = None

    @classmethod
    def of(
        cls, support: Support, split: bool | None, pixel_size: Any, min_area: float = 0
    ) -> "Ruler":
        """The ruler for the inferencer's options. Without ``split``, the examples decide."""
        necks = support.necks if split is None or split else {}
        necks = dict.fromkeys(support.classes if split else (), NECKS[0]) | necks
        return cls(support.classes, necks, given_pixel_size(pixel_size), min_area)

    def for_image(self, stated_size: Sequence[Any] | None) -> "Ruler":
        """The same ruler for an image whose file states a :class:`PixelSize`, or none."""
        return replace(self, stated_size=PixelSize(*stated_size) if stated_size else None)

    @property
    def pixel(self) -> PixelSize:
        """The size of a pixel that is used."""
        return self.given_size or self.stated_size or PixelSize()

    def area(self, pixels: int) -> float:
        """A number of pixels as an area."""
        width, height, unit, _ = self.pixel
        return int(pixels) if unit == "px" else float(f"{pixels * width * height:.12g}")

    def find(self, labels: np.ndarray, parts: np.ndarray | None = None) -> list[MaskObject]:
        """The objects that count. See :func:`find_objects` for the arguments."""
        found = find_objects(
            labels, {label: self.necks.get(label) for label in self.classes}, parts
        )
        return [each for each in found if self.area(int(each.mask.sum())) >= self.min_area]

    def rows(
        self, objects: Iterable[MaskObject], shape: tuple[int, ...], values: np.ndarray | None
    ) -> Iterator[dict[str, Any]]:
        """Each object's row, with its mean of each of the image's ``values``."""
        for number, each in enumerate(objects, 1):
            row = {"class": self.classes[each.label], "object": number} | self._measure(
                each, *shape
            )
            if values is not None:
                left, top, right, bottom = each.box
                means = values[top:bottom, left:right][each.mask].mean(0, np.float64).tolist()
                for column, mean in zip(mean_columns(len(means)), means, strict=True):
                    row[column] = float(f"{mean:.7g}") if mean is not None else None
            yield row

    def _measure(self, each: MaskObject, image_height: int, image_width: int) -> dict[str, Any]:
        # These are the values of scikit-image's regionprops, which takes five times as long.
        mask, (x1, y1, x2, y2) = each.mask.view(np.uint8), each.box
        moments = cv2.moments(mask, binaryImage=True)
        pixels, (width, height, unit, _) = int(moments["m00"]), self.pixel
        across, down = moments["mu20"] * width**2 / pixels, moments["mu02"] * height**2 / pixels
        skew, area = moments["mu11"] * width * height / pixels, pixels * width * height
        mean, spread = (across + down) / 2, math.hypot((across - down) / 2, skew)
        major, minor = mean + spread, max(mean - spread, 0)
        perimeter = perimeter_of(mask, width, height)
        length = skeleton_length(mask, width, height)
        lengths = {
            "centre_x": (x1 + moments["m10"] / pixels + 0.5) * width,
            "centre_y": (y1 + moments["m01"] / pixels + 0.5) * height,
            "width": (x2 - x1) * width,
            "height": (y2 - y1) * height,
            "perimeter": perimeter,
            "diameter": math.sqrt(4 * area / math.pi),
            "major_axis": 4 * math.sqrt(major),
            "minor_axis": 4 * math.sqrt(minor),
            "length": length,
            "thickness": area / length,
        }
        return {
            "area": self.area(pixels),
            **dict(x1=x1, y1=y1, x2=x2, y2=y2),
            **{key: float(f"{size:.6g}") for key, size in lengths.items()},
            "angle": round(math.degrees(math.atan2(-2 * skew, across - down)) / 2, 1) % 180,
            "eccentricity": round(math.sqrt(1 - minor / major), 4) if major else 0.0,
            "circularity": round(min(4 * math.pi * area / perimeter**2, 1.0), 4),
            "solidity": round(pixels / pixels_in_hull(mask), 4),
            "at_border": int(min(x1, y1, image_width - x2, image_height - y2) == 0),
            "unit": unit,
        }
