"""COCO JSON through pycocotools: COCO-20i, and your own annotations."""

import posixpath
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pycocotools import mask as rle_tools

from mmfewshot_ext.errors import FewShotError, some_of
from mmfewshot_ext.io.annotations.label_studio import SPARE_BOXES, name_boxes
from mmfewshot_ext.io.annotations.labelling_tools import from_coco
from mmfewshot_ext.io.annotations.shapes import IGNORED, clean_name
from mmfewshot_ext.io.files import read_json, read_lines, reading
from mmfewshot_ext.io.images import check_bands, read_image
from mmfewshot_ext.io.inputs import LeftOut
from mmfewshot_ext.registry import DATASETS
from mmfewshot_ext.structures import IGNORE

from .base import SPLITS
from .folds import Folds
from .index_cache import cached_index
from .segmentation import Areas, SegReader, check_fold


def _indexed(masks: Mapping[str, dict]) -> dict[str, list]:
    """The area and the run lengths of each class's mask, and of the pixels to ignore."""
    return {name: [int(rle_tools.area(m)), m["counts"].decode()] for name, m in masks.items()}


def _add_image(images: dict[str, Any], file: str, entry: dict[str, Any], path: Path) -> None:
    name = posixpath.normpath(file.replace("\\", "/"))
    if name in images:
        raise FewShotError(
            f"{path} lists {name} under two image ids: keep one of them, or give each image a "
            "name of its own"
        )
    images[name] = entry


def _own_index(path: Path) -> dict[str, Any]:
    """Each image's size and masks, as ``segment`` reads them."""
    data = read_json(path)
    images: dict[str, Any] = {}
    for file, shapes in from_coco(data, path):
        if shapes.size is None:
            raise FewShotError(f"{path} gives no height and width for {file}")
        masks = {}
        for name in dict.fromkeys(region.name for region in shapes.regions):
            values = [1 if region.name == name else None for region in shapes.regions]
            masks[name] = rle_tools.encode(np.asfortranarray(shapes.paint(values, shapes.size)))
        entry = {"size": shapes.size, "masks": _indexed(masks), "spare_boxes": shapes.spare_boxes}
        _add_image(images, file, entry, path)
    return {
        "classes": [clean_name(entry["name"]) for entry in data["categories"]],
        "images": images,
    }


def _benchmark_index(path: Path) -> dict[str, Any]:
    """The same by COCO-20i's rules: crowds are ignored, and no geometry is questioned."""
    data = read_json(path)
    with reading(path, "COCO JSON"):
        names = {category["id"]: category["name"] for category in data["categories"]}
        annotations = defaultdict(list)
        for annotation in data["annotations"]:
            annotations[annotation["image_id"]].append(annotation)
        images: dict[str, Any] = {}
        for image in data["images"]:
            size = [image["height"], image["width"]]
            parts: dict[str, list[dict]] = defaultdict(list)
            for annotation in annotations[image["id"]]:
                name = IGNORED if annotation.get("iscrowd") else names[annotation["category_id"]]
                parts[name] += _run_lengths(annotation["segmentation"], *size)
            merged = {name: rle_tools.merge(rles) for name, rles in parts.items() if rles}
            _add_image(images, image["file_name"], {"size": size, "masks": _indexed(merged)}, path)
    return {"classes": list(names.values()), "images": images}


def _run_lengths(segmentation: Any, height: int, width: int) -> list[dict]:
    if isinstance(segmentation, list):
        polygons = [polygon for polygon in segmentation if len(polygon) >= 6]
        return rle_tools.frPyObjects(polygons, height, width) if polygons else []
    if isinstance(segmentation["counts"], list):
        return [rle_tools.frPyObjects(segmentation, height, width)]
    return [segmentation]


@DATASETS.register_module()
class CocoJSON(SegReader):
    """A class's mask is the union of its annotations, which are read as they are for ``segment``.

    Args:
        classes: The categories to use, by name. Any others are background.
        novel_classes: Those that training never sees.
        data_root: The top folder.
        ann_file: Under it; ``{}`` stands for ``train`` and ``val``.
        img_dir: Likewise.
        negatives: Keep the images that a file lists with no annotation, as all background.
        stored_pixels: The annotations were drawn before the images' EXIF rotation, so read the
            images without it.
        bands: The one to three bands of the images to use, counting from 1.
        val_classes: See :class:`SegReader`, also for ``folds``, ``fold`` and ``name``.
    """

    def __init__(
        self,
        classes: Sequence[str],
        novel_classes: Sequence[str] = (),
        data_root: str = ".",
        ann_file: str = "annotations/{}.json",
        img_dir: str = "{}",
        negatives: bool = False,
        stored_pixels: bool = False,
        bands: Sequence[int] | None = None,
        val_classes: Sequence[str] = (),
        folds: Folds | None = None,
        fold: int = 0,
        name: str | None = None,
    ):
        super().__init__(classes, novel_classes, data_root, val_classes, folds, fold, name)
        self.ann_file, self.img_dir = ann_file, img_dir
        self._negatives, self._upright, self._bands = (
            negatives,
            not stored_pixels,
            check_bands(bands),
        )
        self.layout = tuple(
            p.format(s) for p in (ann_file, img_dir + "/") for s in ("train", "val")
        )
        self._class_ids = {name: class_id for class_id, name in enumerate(classes, 1)}
        self._images: dict[str, dict[str, Any]] = {}

    def locate(self, images: str) -> tuple[Path, str]:
        """A list's annotation file, and its images' folder under ``data_root``."""
        return self.require(self.ann_file.format(images)), self.img_dir.format(images)

    def index(self, path: Path) -> dict[str, Any]:
        """The class names of an annotation file, and each of its images' size and masks."""
        return cached_index("coco-json", [path], lambda: _own_index(path))

    def files(self, image_id: str) -> Sequence[Path]:
        return [self.data_root / image_id, self._images[image_id]["listed_in"]]

    def image_ids(self, images: str) -> list[str]:
        path, folder = self.locate(images)
        self.require(folder)
        index = self.index(path)
        missing = [name for name in self.classes if name not in index["classes"]]
        if missing:
            raise FewShotError(f"{path} has no category named {some_of(missing)}")
        found, left_out, unused = {}, LeftOut(), LeftOut()
        for name, image in sorted(index["images"].items()):
            for box in name_boxes(image.get("spare_boxes", 0), name):
                unused.add(SPARE_BOXES, box)
            if image["masks"] or self._negatives:
                found[f"{folder}/{name}"] = dict(image, listed_in=path)
            else:
                left_out.add("no annotation; reader.negatives=True keeps them", name)
        self.tell(left_out.lines(f"the images in {path}"))
        self.tell(unused.lines(f"the annotations in {path}"))
        self._images.update(found)
        return list(found)

    def areas(self, images: str) -> Areas:
        return {image: self._areas(image) for image in self.image_ids(images)}

    def _areas(self, image_id: str) -> dict[int, int]:
        masks, ids = self._images[image_id]["masks"], self._class_ids
        return {ids[name]: area for name, (area, _) in masks.items() if area and name in ids}

    def image(self, image_id: str) -> np.ndarray:
        return read_image(self.data_root / image_id, self._upright, bands=self._bands)

    def labels(self, image_id: str) -> np.ndarray:
        """Where classes overlap, the smaller is on top."""
        areas = self._areas(image_id)
        return self._paint(image_id, {c: c for c in sorted(areas, key=lambda c: -areas[c])})

    def mask(self, image_id: str, class_id: int) -> np.ndarray:
        return self._paint(image_id, {class_id: 1})

    def _paint(self, image_id: str, values: dict[int, int]) -> np.ndarray:
        image = self._images[image_id]
        labels = np.zeros(image["size"], np.uint8, order="F")  # as pycocotools decodes
        layers = {IGNORED: IGNORE} | {self.classes[c - 1]: value for c, value in values.items()}
        for name, value in layers.items():
            if name in image["masks"]:
                rle = {"size": image["size"], "counts": image["masks"][name][1]}
                np.copyto(labels, np.uint8(value), where=rle_tools.decode(rle).view(bool))
        return np.ascontiguousarray(labels)


@DATASETS.register_module()
class Coco20i(CocoJSON):
    """COCO 2014, or 2017 where that is what the folder holds. Crowd regions are ignored.

    Args:
        data_root: The folder with ``annotations``.
        fold: Its novel classes are every fourth of the 80, from the class ``fold + 1``.
        contiguous: Take 20 classes in a row instead, as PANet does.
    """

    name = "COCO-20i"

    def __init__(self, data_root: str = "data/coco", fold: int = 0, contiguous: bool = False):
        self.fold = check_fold(fold)
        classes = read_lines(SPLITS / "coco_classes.txt")
        novel = classes[20 * fold : 20 * fold + 20] if contiguous else classes[fold::4]
        layout = "annotations/instances_{}2014.json", "{}2014"
        super().__init__(classes, novel, data_root, *layout, negatives=True, stored_pixels=True)
        if contiguous:
            self.name += " (contiguous)"

    def index(self, path: Path) -> dict[str, Any]:
        return cached_index("coco-20i", [path], lambda: _benchmark_index(path))

    def locate(self, images: str) -> tuple[Path, str]:
        path = self.require(*(f"annotations/instances_{images}{y}.json" for y in (2014, 2017)))
        return path, path.stem.removeprefix("instances_")
