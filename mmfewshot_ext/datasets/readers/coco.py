"""COCO JSON through pycocotools: COCO-20i, and your own annotations."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from pycocotools import mask as rle_tools

from mmfewshot_ext.errors import FewShotError, some_of
from mmfewshot_ext.io.files import read_json, read_lines, reading
from mmfewshot_ext.io.images import read_image
from mmfewshot_ext.io.shapes import to_rles
from mmfewshot_ext.registry import DATASETS
from mmfewshot_ext.structures import IGNORE

from .base import SPLITS
from .index_cache import cached_index
from .segmentation import Areas, SegReader, check_fold

CROWD = ""  # the key of an image's crowd regions, beside its classes' names


def _build_index(path: Path) -> dict[str, Any]:
    """For each image its size, and for each class in it the area and run lengths of its mask."""
    data = read_json(path)
    with reading(path, "COCO JSON"):
        names = {category["id"]: category["name"] for category in data["categories"]}
        annotations = defaultdict(list)
        for annotation in data["annotations"]:
            annotations[annotation["image_id"]].append(annotation)
        images = {}
        for image in data["images"]:
            size = [image["height"], image["width"]]
            parts: dict[str, list[dict]] = defaultdict(list)
            for annotation in annotations[image["id"]]:
                name = CROWD if annotation.get("iscrowd") else names[annotation["category_id"]]
                parts[name] += to_rles(annotation, *size)
            merged = {name: rle_tools.merge(rles) for name, rles in parts.items() if rles}
            masks = {n: [int(rle_tools.area(m)), m["counts"].decode()] for n, m in merged.items()}
            images[image["file_name"].replace("\\", "/")] = {"size": size, "masks": masks}
    return {"classes": list(names.values()), "images": images}


@DATASETS.register_module()
class CocoJSON(SegReader):
    """A class's mask is the union of its instances. Crowd regions are ignored.

    Args:
        classes: The categories to use, by name. Any others are background.
        novel_classes: Those that training never sees.
        data_root: The top folder.
        ann_file: Under it; ``{}`` stands for ``train`` and ``val``.
        img_dir: Likewise.
    """

    upright = True

    def __init__(
        self,
        classes: Sequence[str],
        novel_classes: Sequence[str],
        data_root: str,
        ann_file: str = "annotations/{}.json",
        img_dir: str = "{}",
    ):
        super().__init__(classes, novel_classes, data_root)
        self.ann_file, self.img_dir = ann_file, img_dir
        self.layout = tuple(
            p.format(s) for p in (ann_file, img_dir + "/") for s in ("train", "val")
        )
        self._class_ids = {name: class_id for class_id, name in enumerate(classes, 1)}
        self._images: dict[str, dict[str, Any]] = {}

    def locate(self, images: str) -> tuple[Path, str]:
        """A list's annotation file, and its images' folder under ``data_root``."""
        return self.require(self.ann_file.format(images)), self.img_dir.format(images)

    def image_ids(self, images: str) -> list[str]:
        path, folder = self.locate(images)
        self.require(folder)
        index = cached_index("coco", [path], lambda: _build_index(path))
        missing = [name for name in self.classes if name not in index["classes"]]
        if missing:
            raise FewShotError(f"{path} has no category named {some_of(missing)}")
        found = {f"{folder}/{name}": image for name, image in sorted(index["images"].items())}
        self._images.update(found)
        return list(found)

    def areas(self, images: str) -> Areas:
        return {image: self._areas(image) for image in self.image_ids(images)}

    def _areas(self, image_id: str) -> dict[int, int]:
        masks, ids = self._images[image_id]["masks"], self._class_ids
        return {ids[name]: area for name, (area, _) in masks.items() if area and name in ids}

    def image(self, image_id: str) -> np.ndarray:
        return read_image(self.data_root / image_id, self.upright)

    def labels(self, image_id: str) -> np.ndarray:
        """Where classes overlap, the smaller is on top."""
        areas = self._areas(image_id)
        return self._paint(image_id, {c: c for c in sorted(areas, key=lambda c: -areas[c])})

    def mask(self, image_id: str, class_id: int) -> np.ndarray:
        return self._paint(image_id, {class_id: 1})

    def _paint(self, image_id: str, values: dict[int, int]) -> np.ndarray:
        image = self._images[image_id]
        labels = np.zeros(image["size"], np.uint8, order="F")  # as pycocotools decodes
        layers = {CROWD: IGNORE} | {self.classes[c - 1]: value for c, value in values.items()}
        for name, value in layers.items():
            if name in image["masks"]:
                rle = {"size": image["size"], "counts": image["masks"][name][1]}
                np.copyto(labels, np.uint8(value), where=rle_tools.decode(rle).view(bool))
        return np.ascontiguousarray(labels)


@DATASETS.register_module()
class Coco20i(CocoJSON):
    """COCO 2014, or 2017 where that is what the folder holds.

    Args:
        data_root: The folder with ``annotations``.
        fold: Its novel classes are every fourth of the 80, from the class ``fold + 1``.
        contiguous: Take 20 classes in a row instead, as PANet does.
    """

    name = "COCO-20i"
    upright = False  # COCO's polygons are drawn on the pixels as stored

    def __init__(self, data_root: str = "data/coco", fold: int = 0, contiguous: bool = False):
        self.fold = check_fold(fold)
        classes = read_lines(SPLITS / "coco_classes.txt")
        novel = classes[20 * fold : 20 * fold + 20] if contiguous else classes[fold::4]
        super().__init__(classes, novel, data_root, "annotations/instances_{}2014.json", "{}2014")
        if contiguous:
            self.name += " (contiguous)"

    def locate(self, images: str) -> tuple[Path, str]:
        path = self.require(*(f"annotations/instances_{images}{y}.json" for y in (2014, 2017)))
        return path, path.stem.removeprefix("instances_")
