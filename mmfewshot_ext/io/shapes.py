"""Annotations that name their classes: LabelMe JSON, COCO JSON, and boxes."""

import math
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw
from pycocotools import mask as rle_tools

from mmfewshot_ext.io.files import read_table, reading
from mmfewshot_ext.structures import IGNORE

OBJECT = "object"
"""The name of a class that was given none."""
IGNORED, BACKGROUND = "__ignore__", "_background_"  # as in LabelMe

Painter = Callable[[ImageDraw.ImageDraw, int], None]


@dataclass
class Shapes:
    """One image's annotations.

    Attributes:
        source: What errors call them.
        size: The (height, width) that they were drawn for, if they state it.
        regions: Each a class's name, and what paints the region with a value.
    """

    source: str | Path
    size: tuple[int, int] | None = None
    regions: list[tuple[str, Painter]] = field(default_factory=list)

    @property
    def names(self) -> set[str]:
        return {name for name, _ in self.regions} - {IGNORED, BACKGROUND}

    def mask(self, name: str | None, size: tuple[int, int]) -> np.ndarray:
        """1 on the class, which may overlap others, and 255 to ignore."""
        canvas = Image.new("L", size[::-1])
        draw, values = ImageDraw.Draw(canvas), {name: 1, BACKGROUND: 0, IGNORED: IGNORE}
        with reading(self.source, "annotations"):
            for label, paint in self.regions:
                if label in values:
                    paint(draw, values[label])
        return np.array(canvas)


def clean_name(name: object) -> str:
    text = "" if name is None else unicodedata.normalize("NFC", str(name)).strip()
    if not text:
        raise ValueError("a class has no name")
    return text


def to_rles(annotation: Mapping[str, Any], height: int, width: int) -> list[dict]:
    """A COCO annotation's segmentation, in any of its three forms, as run lengths."""
    shapes = annotation["segmentation"]
    if isinstance(shapes, list):
        polygons = [polygon for polygon in shapes if len(polygon) >= 6]
        return rle_tools.frPyObjects(polygons, height, width) if polygons else []
    if isinstance(shapes["counts"], list):
        return [rle_tools.frPyObjects(shapes, height, width)]
    return [shapes]


def from_labelme(data: Any, path: Path) -> Shapes:
    with reading(path, "LabelMe JSON"):
        regions = [(clean_name(shape["label"]), _labelme(shape)) for shape in data["shapes"]]
        height, width = data.get("imageHeight"), data.get("imageWidth")
        return Shapes(path, (int(height), int(width)) if height and width else None, regions)


def from_coco(data: Any, path: Path) -> list[tuple[str, Shapes]]:
    """Each image's file name and shapes. An annotation with no segmentation is its box."""
    with reading(path, "COCO JSON"):
        names = {str(entry["id"]): clean_name(entry["name"]) for entry in data["categories"]}
        files = {str(image["id"]): str(image["file_name"]) for image in data["images"]}
        sizes = {str(i["id"]): (int(i["height"]), int(i["width"])) for i in data["images"]}
        if len(files) < len(data["images"]) or len(names) < len(data["categories"]):
            raise ValueError("two images, or two categories, have one id")
        images = {key: Shapes(path, size) for key, size in sizes.items()}
        for annotation in data["annotations"]:
            key, category = str(annotation["image_id"]), str(annotation["category_id"])
            if category not in names:
                raise ValueError(f"an annotation has the unknown category {category}")
            if key in images:
                paint, regions = _coco(annotation, sizes[key]), images[key].regions
                if int(annotation.get("iscrowd") or 0):
                    regions.insert(0, (IGNORED, paint))
                else:
                    regions.append((names[category], paint))
        return [(files[key], shapes) for key, shapes in images.items()]


def from_table(path: Path) -> list[tuple[str, Shapes]]:
    """Each file name and its boxes, from a CSV file of ``file,class,x1,y1,x2,y2``."""
    images: dict[str, Shapes] = defaultdict(lambda: Shapes(path))
    with reading(path, "a table of boxes"):
        for file, name, *box in read_table(path, ("file", "class", "x1", "y1", "x2", "y2")):
            images[file].regions.append((clean_name(name), _box(box)))
    return list(images.items())


def from_boxes(boxes: Any, source: str) -> Shapes:
    """From one (x1, y1, x2, y2) or several, or a dict of those by class."""
    named = boxes if isinstance(boxes, Mapping) else {OBJECT: boxes}
    with reading(source, "x1, y1, x2, y2"):
        rows = {name: np.atleast_2d(value) for name, value in named.items() if len(value)}
        return Shapes(source, None, [(clean_name(n), _box(box)) for n in rows for box in rows[n]])


def _numbers(values: Any) -> np.ndarray:
    numbers = np.asarray(values, float)
    if not (np.abs(numbers) < 1e6).all():
        raise ValueError(f"{numbers.ravel()[:8].tolist()} are not positions in an image")
    return numbers


def _box(box: Any) -> Painter:
    corners = _numbers(box)
    if corners.shape != (4,):
        raise ValueError(f"a box has 4 numbers, not {corners.tolist()}")
    left, top, right, bottom = corners.round().tolist()
    if right <= left or bottom <= top or (corners.max() <= 1 and (corners % 1).any()):
        raise ValueError(f"the box {corners.tolist()} is empty, or is not in pixels")
    return lambda draw, value: draw.rectangle((left, top, right - 1, bottom - 1), value)


def _labelme(shape: Any) -> Painter:
    """Drawn as LabelMe's own converter draws it."""
    points, kind = _numbers(shape["points"]), shape.get("shape_type") or "polygon"
    count = len(points) if points.shape[1:] == (2,) else 0
    if kind == "rectangle" and count in (2, 4):
        corners = [*points.min(0), *points.max(0)]
        return lambda draw, value: draw.rectangle(corners, value)
    if kind == "circle" and count == 2:
        radius = math.dist(*points)
        corners = [*(points[0] - radius), *(points[0] + radius)]
        return lambda draw, value: draw.ellipse(corners, value)
    if kind == "polygon" and count > 2:
        return lambda draw, value: draw.polygon(points.ravel().tolist(), value, value)
    raise ValueError(
        f"{shape['label']} is a {kind} of {count} points, not a polygon, rectangle or circle"
    )


def _coco(annotation: Mapping[str, Any], size: tuple[int, int]) -> Painter:
    """Checked only when painted: most of a large file is about other images."""

    def paint(draw: ImageDraw.ImageDraw, value: int) -> None:
        shapes = annotation.get("segmentation")
        if shapes and isinstance(shapes, list):
            shapes = [_numbers(polygon).ravel().tolist() for polygon in shapes]
        elif shapes and tuple(shapes["size"]) != size:
            raise ValueError(f"a mask of {shapes['size']} is for an image of {list(size)}")
        elif shapes and isinstance(runs := shapes["counts"], list) and sum(runs) != math.prod(size):
            raise ValueError(f"a mask's run lengths do not fill an image of {list(size)}")
        rles = to_rles({"segmentation": shapes or []}, *size)
        if rles:
            inside = rle_tools.decode(rle_tools.merge(rles))
            draw.bitmap((0, 0), Image.fromarray(inside.astype(bool)), value)
        else:
            left, top, width, height = _numbers(annotation["bbox"])
            _box((left, top, left + width, top + height))(draw, value)

    return paint
