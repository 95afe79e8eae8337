"""The files that labelling tools export: LabelMe, COCO, YOLO, VOC XML and tables of boxes."""

import base64
import io
import math
import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import yaml
from PIL import Image, ImageDraw

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.io.files import read_json, read_lines, read_table, reading
from mmfewshot_ext.io.formats import ANNOTATION_FORMATS, suffix
from mmfewshot_ext.io.images.decoding import decode

from . import label_studio, shapes
from .shapes import Painter, Region, Shapes, Size, clean_name, positions

Listing = list[tuple[str, Shapes]]
"""What a file about many images holds: each image's file name, and its shapes."""

LINE_WIDTH, POINT_RADIUS = 10, 5  # in pixels, as LabelMe's own converter draws them
YOLO_NAME_FILES = ("data.yaml", "data.yml", "dataset.yaml", "classes.txt", "obj.names")

_NO_OUTLINES = {
    **dict.fromkeys(("rectangle", "oriented_rectangle", "rotation"), "boxes"),
    **dict.fromkeys(("line", "linestrip"), "lines"),
    "point": "points",
}
_OTHER_JSON = {  # by a key of the outermost object, or of the first one in a list
    "_via_img_metadata": "a VGG Image Annotator project",
    "features": "GeoJSON",
    "geometry": "GeoJSON",
    "imgHeight": "Cityscapes JSON",
    "objects": "Supervisely JSON",
    "item": "Darwin JSON",
    "data_row": "Labelbox JSON",
    "data": "Label Studio JSON",
    "image_id": "a list of COCO results",
}


def read_annotations(path: Path, yolo_names: Mapping[int, str] | None = None) -> Shapes | Listing:
    """The shapes of one image, or a listing of many, as the file's suffix and contents say."""
    if suffix(path) == ".csv":
        return _from_table(path)
    if suffix(path) == ".txt":
        return _from_yolo(path, yolo_names or {})
    if suffix(path) == ".xml":
        return _from_voc(path)
    data = read_json(path)
    if isinstance(data, dict) and "shapes" in data:
        return _from_labelme(data, path)
    if isinstance(data, dict) and "images" in data:
        return from_coco(data, path)
    first = data[0] if isinstance(data, list) and data else data
    known = [name for key, name in _OTHER_JSON.items() if isinstance(first, dict) and key in first]
    raise _not_read(path, known[0] if known else "JSON of another kind than LabelMe's or COCO's")


def _not_read(path: Path, kind: str) -> FewShotError:
    return FewShotError(f"{path} is {kind}, which is not read: export {ANNOTATION_FORMATS}")


def _size(height: Any, width: Any) -> Size | None:
    size = int(float(height or 0)), int(float(width or 0))
    return size if all(size) else None


def _from_labelme(data: Any, path: Path) -> Shapes:
    with reading(path, "LabelMe JSON"):
        regions = [
            Region(
                clean_name(shape["label"]),
                _labelme_shape(shape),
                shape.get("group_id"),
                _NO_OUTLINES.get(shape.get("shape_type")),
            )
            for shape in data["shapes"]
        ]
        size, image = _size(data.get("imageHeight"), data.get("imageWidth")), data.get("imagePath")
        drawn_on = path.parent / image.replace("\\", "/") if isinstance(image, str) else None
        return Shapes(path, size, regions, checked=True, image=drawn_on)


def _labelme_shape(shape: Any) -> Painter:
    def paint(draw: ImageDraw.ImageDraw, size: Size, value: int) -> None:
        kind = shape.get("shape_type") or "polygon"
        points = positions(shape["points"], size, kind)
        count, outline = len(points), points.ravel().tolist()
        if kind in ("polygon", "oriented_rectangle", "rotation") and count > 2:
            draw.polygon(outline, value, value)
        elif kind == "rectangle" and count in (2, 4):
            draw.rectangle([*points.min(0), *points.max(0)], value)
        elif kind in ("line", "linestrip") and count > 1:
            draw.line(outline, value, LINE_WIDTH)
        elif (kind, count) in (("circle", 2), ("point", 1)):
            radius = math.dist(*points) if kind == "circle" else POINT_RADIUS
            draw.ellipse([*(points[0] - radius), *(points[0] + radius)], value, value)
        elif kind == "mask" and count == 2:
            patch = decode(io.BytesIO(base64.b64decode(shape["mask"])), "a mask shape").pixels
            draw.bitmap(points[0].astype(int).tolist(), Image.fromarray(patch[..., 0] > 0), value)
        else:
            raise ValueError(f"{shape['label']} is a {kind} of {count} points, which is not read")

    return paint


def from_coco(data: Any, path: Path) -> Listing:
    """Every image that a COCO file lists. A crowd is read like any other region of its class."""
    with reading(path, "COCO JSON"):
        names = {str(entry["id"]): clean_name(entry["name"]) for entry in data["categories"]}
        from_label_studio, images = label_studio.is_export(data), {}
        for entry in data["images"]:
            file, size = str(entry["file_name"]), _size(entry["height"], entry["width"])
            if from_label_studio:
                file = label_studio.image_path(file)
            images[str(entry["id"])] = file, Shapes(path, size, from_label_studio=from_label_studio)
        if len(images) < len(data["images"]) or len(names) < len(data["categories"]):
            raise ValueError("two images, or two categories, have one id")
        with_spare_boxes = label_studio.outlined_categories(data) if from_label_studio else set()
        for place, annotation in enumerate(data["annotations"]):
            if "segments_info" in annotation:
                raise _not_read(path, "COCO's panoptic format")
            image, category = str(annotation["image_id"]), str(annotation["category_id"])
            if category not in names:
                raise ValueError(f"an annotation has the unknown category {category}")
            if image not in images:
                continue
            _, drawn = images[image]
            if category in with_spare_boxes and label_studio.is_box(annotation):
                drawn.spare_boxes += 1
            else:
                drawn_as = None if any(annotation.get("segmentation") or ()) else "boxes"
                drawn.regions.append(Region(names[category], _coco(annotation), place, drawn_as))
        return list(images.values())


def _coco(annotation: Mapping[str, Any]) -> Painter:
    """An annotation's polygons or run lengths, or its box if it has neither."""

    def paint(draw: ImageDraw.ImageDraw, size: Size, value: int) -> None:
        outlines = annotation.get("segmentation")
        if isinstance(outlines, dict):
            shapes.run_lengths(outlines)(draw, size, value)
        elif outlines and any(outlines):
            for outline in outlines if isinstance(outlines[0], list) else [outlines]:
                shapes.polygon(outline)(draw, size, value)
        elif (annotation.get("attributes") or {}).get("rotation"):
            raise ValueError("rotated boxes are not read: convert them to polygons")
        else:
            left, top, width, height = map(float, annotation["bbox"])
            shapes.box((left, top, left + width, top + height))(draw, size, value)

    return paint


def _from_table(path: Path) -> Listing:
    images: dict[str, Shapes] = defaultdict(lambda: Shapes(path))
    with reading(path, "a table of boxes"):
        for file, name, *corners in read_table(path, ("file", "class", "x1", "y1", "x2", "y2")):
            # Only with three digits after it could a comma also be a thousands separator.
            corners = [re.sub(r",(?!\d{3}$)", ".", number) for number in corners]
            images[file].regions.append(
                Region(clean_name(name), shapes.box(corners), drawn_as="boxes")
            )
    return list(images.items())


def _from_voc(path: Path) -> Shapes:
    with reading(path, "VOC XML"):
        try:
            root = ElementTree.parse(path).getroot()
        except ElementTree.ParseError as error:
            raise ValueError(error) from error
        if root.tag != "annotation":
            raise _not_read(path, "CVAT XML" if root.tag == "annotations" else "XML, but not VOC's")
        regions = []
        for entry in root.findall("object"):
            texts = [entry.findtext(f"bndbox/{key}") for key in ("xmin", "ymin", "xmax", "ymax")]
            if not all(texts):
                raise _not_read(path, "XML with an object that has no whole <bndbox>")
            corners = np.array(texts, float)
            if corners.max() > 1:  # VOC counts pixels from 1, and includes the last
                corners[:2] -= 1
            regions.append(
                Region(clean_name(entry.findtext("name")), shapes.box(corners), drawn_as="boxes")
            )
        return Shapes(
            path, _size(root.findtext("size/height"), root.findtext("size/width")), regions
        )


def find_yolo_names(folder: Path) -> Path | None:
    """The file that names the classes of a folder of YOLO labels: in it, or up to two above.

    For a sub-folder of ``labels`` or ``images``, it may also be up to two above that folder.
    """
    above = [folder.resolve(), *folder.resolve().parents]
    folders = [folder, *above[1:3]]
    for depth, each in enumerate(above):
        if each.name in ("labels", "images"):
            folders += above[depth + 1 : depth + 3]
    candidates = (parent / name for parent in folders for name in YOLO_NAME_FILES)
    return next(filter(Path.is_file, candidates), None)


def read_yolo_names(path: Path) -> dict[int, str]:
    """Class names by number, from a ``data.yaml`` or from a file with one name on each line."""
    with reading(path, "YOLO's class names"):
        if suffix(path) not in (".yaml", ".yml"):
            return dict(enumerate(map(clean_name, read_lines(path))))
        try:
            data = yaml.load(path.read_bytes(), yaml.BaseLoader)  # so "no" and "007" stay text
        except yaml.YAMLError as error:
            raise ValueError(error) from error
        if not isinstance(data, dict) or not isinstance(data["names"], list | dict):
            raise ValueError("it has no list of names")
        if "kpt_shape" in data:
            raise _not_read(path, "a YOLO pose dataset")
        names = data["names"]
        pairs = names.items() if isinstance(names, dict) else enumerate(names)
        return {int(number): clean_name(name) for number, name in pairs}


def _from_yolo(path: Path, names: Mapping[int, str]) -> Shapes:
    regions = []
    with reading(path, "YOLO labels"):
        for line in read_lines(path):
            number, *fractions = map(float, line.split())
            count = len(fractions)
            if number % 1 or count < 4 or count % 2:
                raise ValueError(
                    f"the row '{line[:60]}' is not a class number with a box of 4 numbers or "
                    "with the x and y of a polygon's corners"
                )
            if names and number not in names:
                raise ValueError(f"the class {number:g} is not among the {len(names)} named ones")
            name = names[int(number)] if names else str(int(number))
            paint = _yolo_shape(np.reshape(fractions, (-1, 2)))
            regions.append(Region(name, paint, drawn_as="boxes" if count == 4 else None))
    return Shapes(path, None, regions)


def _yolo_shape(fractions: np.ndarray) -> Painter:
    """A centre and a size, or a polygon's corners, in fractions of the image."""

    def paint(draw: ImageDraw.ImageDraw, size: Size, value: int) -> None:
        if fractions.max() > 1.5:
            raise ValueError(f"{fractions.max():g} is not a fraction of the image, as YOLO needs")
        points = fractions * size[::-1]
        if len(points) == 2:
            shapes.box([points[0] - points[1] / 2, points[0] + points[1] / 2])(draw, size, value)
        else:
            shapes.polygon(points, in_pixels=True)(draw, size, value)

    return paint
