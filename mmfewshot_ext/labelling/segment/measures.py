"""The size, place and shape of each object of a label map."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import cv2
import numpy as np

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.labelling.support import Support
from mmfewshot_ext.structures.objects import MaskObject

from .objects import NECKS, find_objects

COLUMNS = (
    *("class", "object", "area", "x1", "y1", "x2", "y2", "centre_x", "centre_y", "width", "height"),
    *("perimeter", "diameter", "major_axis", "minor_axis", "angle"),
    *("eccentricity", "circularity", "solidity", "at_border"),
)

_EDGE_MIDDLES = np.array([(-0.5, 0), (0.5, 0), (0, -0.5), (0, 0.5)])


def check_pixel_size(size: float | None) -> None:
    """Refuse a pixel size that is not a positive number."""
    if size is not None and not (isinstance(size, Real) and 1e-100 < size < 1e100):
        raise FewShotError(f"The pixel size must be a number above 0, such as 0.25, not {size!r}")


@dataclass(frozen=True)
class Ruler:
    """How the objects of a run are told apart and measured.

    Attributes:
        classes: Each class's name, by its label.
        necks: For the classes whose touching objects are split, see :func:`find_objects`.
        pixel_size: The side of a pixel in the user's units. Without it, the unit is the pixel.
    """

    classes: Mapping[int, str]
    necks: Mapping[int, float]
    pixel_size: float | None = None

    @classmethod
    def of(cls, support: Support, split: bool | None, pixel_size: float | None) -> "Ruler":
        """The ruler for the inferencer's options. Without ``split``, the examples decide."""
        necks = support.necks if split is None or split else {}
        necks = dict.fromkeys(support.classes if split else (), NECKS[0]) | necks
        return cls(support.classes, necks, pixel_size and float(pixel_size))

    def area(self, pixels: int) -> float:
        """A number of pixels as an area."""
        return pixels if self.pixel_size is None else float(f"{pixels * self.pixel_size**2:.12g}")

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
        pixels = int(moments["m00"])
        across, down, skew = (moments[key] / pixels for key in ("mu20", "mu02", "mu11"))
        mean, spread = (across + down) / 2, math.hypot((across - down) / 2, skew)
        major, minor = mean + spread, max(mean - spread, 0)
        perimeter = _perimeter(mask)
        lengths = {
            "centre_x": x1 + moments["m10"] / pixels + 0.5,
            "centre_y": y1 + moments["m01"] / pixels + 0.5,
            "width": x2 - x1,
            "height": y2 - y1,
            "perimeter": perimeter,
            "diameter": math.sqrt(4 * pixels / math.pi),
            "major_axis": 4 * math.sqrt(major),
            "minor_axis": 4 * math.sqrt(minor),
        }
        return {
            "area": self.area(pixels),
            **dict(x1=x1, y1=y1, x2=x2, y2=y2),
            **{key: float(f"{size * (self.pixel_size or 1):.6g}") for key, size in lengths.items()},
            "angle": round(math.degrees(math.atan2(-2 * skew, across - down)) / 2, 1) % 180,
            "eccentricity": round(math.sqrt(1 - minor / major), 4) if major else 0.0,
            "circularity": round(min(4 * math.pi * pixels / perimeter**2, 1.0), 4),
            "solidity": round(pixels / _pixels_in_hull(mask), 4),
            "at_border": int(min(x1, y1, image_width - x2, image_height - y2) == 0),
        }


def _perimeter(mask: np.ndarray) -> float:
    """Crofton's formula, from how often lines in four directions cross a mask's edge."""
    mask = cv2.copyMakeBorder(mask, 1, 1, 1, 1, cv2.BORDER_CONSTANT)
    corner, right, below, across = mask[:-1, :-1], mask[:-1, 1:], mask[1:, :-1], mask[1:, 1:]
    straight = np.count_nonzero(corner != right) + np.count_nonzero(corner != below)
    diagonal = np.count_nonzero(corner != across) + np.count_nonzero(right != below)
    return float(math.pi / 8 * (straight + diagonal / math.sqrt(2)))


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
