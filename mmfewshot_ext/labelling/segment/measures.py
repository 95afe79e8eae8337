"""The size, place and shape of each object of a label map."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import cv2
import numpy as np

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.io.images import PixelSize
from mmfewshot_ext.labelling.support import Support
from mmfewshot_ext.structures.objects import MaskObject

from .objects import NECKS, find_objects

COLUMNS = (
    *("class", "object", "area", "x1", "y1", "x2", "y2", "centre_x", "centre_y", "width", "height"),
    *("perimeter", "diameter", "major_axis", "minor_axis", "angle"),
    *("eccentricity", "circularity", "solidity", "at_border"),
)

GIVEN_UNIT = "custom"
"""What the tables call the unit of ``--pixel-size``, which only the user knows."""

_EDGE_MIDDLES = np.array([(-0.5, 0), (0.5, 0), (0, -0.5), (0, 0.5)])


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
        stated_size: The size that the image's file states.
    """

    classes: Mapping[int, str]
    necks: Mapping[int, float]
    given_size: PixelSize | None = None
    stated_size: PixelSize | None = None

    @classmethod
    def of(cls, support: Support, split: bool | None, pixel_size: Any) -> "Ruler":
        """The ruler for the inferencer's options. Without ``split``, the examples decide."""
        necks = support.necks if split is None or split else {}
        necks = dict.fromkeys(support.classes if split else (), NECKS[0]) | necks
        return cls(support.classes, necks, given_pixel_size(pixel_size))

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
        return pixels if unit == "px" else float(f"{pixels * width * height:.12g}")

    def objects(self, labels: np.ndarray) -> Iterator[tuple[MaskObject, dict[str, Any]]]:
        """Each object of a label map, with its row of :data:`COLUMNS`."""
        found = find_objects(labels, {label: self.necks.get(label) for label in self.classes})
        for number, each in enumerate(found, 1):
            row = {"class": self.classes[each.label], "object": number}
            yield each, row | self._measure(each, *labels.shape)

    def _measure(self, each: MaskObject, image_height: int, image_width: int) -> dict[str, Any]:
        # These are the values of scikit-image's regionprops, which takes five times as long.
        mask, (x1, y1, x2, y2) = each.mask.view(np.uint8), each.box
        moments = cv2.moments(mask, binaryImage=True)
        pixels, (width, height, unit, _) = int(moments["m00"]), self.pixel
        across, down = moments["mu20"] * width**2 / pixels, moments["mu02"] * height**2 / pixels
        skew, area = moments["mu11"] * width * height / pixels, pixels * width * height
        mean, spread = (across + down) / 2, math.hypot((across - down) / 2, skew)
        major, minor = mean + spread, max(mean - spread, 0)
        perimeter = _perimeter(mask, width, height)
        lengths = {
            "centre_x": (x1 + moments["m10"] / pixels + 0.5) * width,
            "centre_y": (y1 + moments["m01"] / pixels + 0.5) * height,
            "width": (x2 - x1) * width,
            "height": (y2 - y1) * height,
            "perimeter": perimeter,
            "diameter": math.sqrt(4 * area / math.pi),
            "major_axis": 4 * math.sqrt(major),
            "minor_axis": 4 * math.sqrt(minor),
        }
        return {
            "area": self.area(pixels),
            **dict(x1=x1, y1=y1, x2=x2, y2=y2),
            **{key: float(f"{size:.6g}") for key, size in lengths.items()},
            "angle": round(math.degrees(math.atan2(-2 * skew, across - down)) / 2, 1) % 180,
            "eccentricity": round(math.sqrt(1 - minor / major), 4) if major else 0.0,
            "circularity": round(min(4 * math.pi * area / perimeter**2, 1.0), 4),
            "solidity": round(pixels / _pixels_in_hull(mask), 4),
            "at_border": int(min(x1, y1, image_width - x2, image_height - y2) == 0),
            "unit": unit,
        }


def _perimeter(mask: np.ndarray, width: float, height: float) -> float:
    """Crofton's formula, from how often lines in four directions cross a mask's edge."""
    mask = cv2.copyMakeBorder(mask, 1, 1, 1, 1, cv2.BORDER_CONSTANT)
    corner, right, below, across = mask[:-1, :-1], mask[:-1, 1:], mask[1:, :-1], mask[1:, 1:]
    diagonal = np.count_nonzero(corner != across) + np.count_nonzero(right != below)
    # Each direction counts by the distance between its lines, and the angle that it stands for.
    angle = math.atan2(height, width)
    total = np.count_nonzero(corner != right) * height * angle
    total += np.count_nonzero(corner != below) * width * (math.pi / 2 - angle)
    total += diagonal * width * height / math.hypot(width, height) * math.pi / 4
    return float(total / 2)


def _pixels_in_hull(mask: np.ndarray) -> float:
    """The pixels whose centres lie in the convex hull of a connected mask's pixel edges."""
    (outline,), _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    hull = cv2.convexHull((outline + _EDGE_MIDDLES).reshape(-1, 2).astype(np.float32))[:, 0]
    top = hull[:, 1].argmin()
    x, y = np.concatenate([hull[top:], hull[: top + 1]]).T
    rows, bottom = np.arange(len(mask)), y.argmax()
    right = np.interp(rows, y[: bottom + 1], x[: bottom + 1])
    left = np.interp(rows, y[bottom:][::-1], x[bottom:][::-1])
    return float((np.floor(right + 1e-9) - np.ceil(left - 1e-9) + 1).sum())
