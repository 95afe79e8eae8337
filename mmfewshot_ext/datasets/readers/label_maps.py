"""Datasets with a label map for each image: PASCAL-5i, and your own in mmseg's layout."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from mmengine.logging import print_log
from PIL import Image

from mmfewshot_ext.errors import FewShotError, some_of
from mmfewshot_ext.io.files import read_lines, reading
from mmfewshot_ext.io.images import list_images, read_image
from mmfewshot_ext.registry import DATASETS
from mmfewshot_ext.structures import IGNORE

from .base import SPLITS
from .index_cache import cached_index
from .segmentation import Areas, SegReader, check_fold, count_pixels

VOC_CLASSES = (
    *("aeroplane", "bicycle", "bird", "boat", "bottle"),
    *("bus", "car", "cat", "chair", "cow"),
    *("diningtable", "dog", "horse", "motorbike", "person"),
    *("pottedplant", "sheep", "sofa", "train", "tvmonitor"),
)


class LabelMapReader(SegReader):
    """Reads grey or palette PNG files whose values are class ids, and SBD's ``.mat`` files."""

    def __init__(self, classes: Sequence[str], novel_classes: Sequence[str], data_root: str):
        super().__init__(classes, novel_classes, data_root)
        self.label_paths: dict[str, Path] = {}  # filled in by `image_ids`

    def labels(self, image_id: str) -> np.ndarray:
        path = self.label_paths[image_id]
        with reading(path, "a label map"):
            if path.suffix == ".mat":
                from scipy.io import loadmat

                labels = loadmat(path)["GTcls"]["Segmentation"][0, 0]
            else:
                with Image.open(path) as image:
                    labels = np.asarray(image)
        if labels.ndim != 2 or labels.max() > IGNORE:
            raise FewShotError(f"{path} must be a grey or palette image of class ids up to 255")
        return np.ascontiguousarray(labels, np.uint8)

    def areas(self, images: str) -> Areas:
        ids = self.image_ids(images)
        counts = cached_index(
            "areas",
            (self.label_paths[image] for image in ids),
            lambda: [list(count_pixels(self.labels(image)).items()) for image in ids],
        )
        areas = dict(zip(ids, map(dict, counts), strict=True))
        for image, found in areas.items():
            if max(found, default=0) > len(self.classes):
                raise FewShotError(
                    f"{self.label_paths[image]} holds the values {some_of(found)}, but there are "
                    f"{len(self.classes)} classes (0 is the background, and 255 is ignored)"
                )
        return areas


@DATASETS.register_module()
class Pascal5i(LabelMapReader):
    """PASCAL VOC 2012, with SBD's labels where they are present.

    Args:
        data_root: ``VOCdevkit/VOC2012``.
        fold: Its novel classes are VOC's 5 * fold + 1 to 5 * fold + 5.
    """

    name = "PASCAL-5i"
    layout = (
        "JPEGImages/",
        "SegmentationClass/",
        "ImageSets/Segmentation/train.txt, val.txt",
        "SegmentationClassAug/ or benchmark_RELEASE/dataset/cls/   (SBD, optional)",
    )
    sbd_folders = (
        "SegmentationClassAug",
        *(f"{up}benchmark_RELEASE/dataset/cls" for up in ("", "../", "../../")),
        "../VOCaug/dataset/cls",
    )

    def __init__(self, data_root: str = "data/VOCdevkit/VOC2012", fold: int = 0):
        self.fold = check_fold(fold)
        super().__init__(VOC_CLASSES, VOC_CLASSES[5 * fold : 5 * fold + 5], data_root)

    def image_ids(self, images: str) -> list[str]:
        self.require("JPEGImages")
        ids = read_lines(self.require(f"ImageSets/Segmentation/{images}.txt"))
        folders = [self.require("SegmentationClass")]
        if images == "train":
            sbd = [self.data_root / name for name in self.sbd_folders]
            sbd = [folder for folder in sbd if folder.is_dir()]
            folders += sbd
            if sbd:
                ids = read_lines(SPLITS / "pascal_train.txt")
            else:
                message = (
                    f"SBD is not in {self.data_root}: training on VOC's own {len(ids)} images, "
                    "not the standard 5,953. Scores will not be comparable with published ones"
                )
                print_log(message, "current", logging.WARNING)
        # VOC's own labels are the more exact, so they win where both have an image.
        for folder in reversed(folders):
            self.label_paths.update({path.stem: path for path in folder.iterdir()})
        missing = [image for image in ids if image not in self.label_paths]
        if missing:
            raise FewShotError(f"{some_of(folders)} hold no labels for {some_of(missing, 3)}")
        return ids

    def image(self, image_id: str) -> np.ndarray:
        return read_image(self.data_root / "JPEGImages" / f"{image_id}.jpg", upright=False)


@DATASETS.register_module()
class LabelMapFolders(LabelMapReader):
    """Your own images and label maps, which pair by stem.

    Args:
        classes: The names of the labels 1, 2, ... A first name "background" stands for 0.
        novel_classes: Those that training never sees.
        data_root: The top folder.
        img_dir: Under it, with ``train`` and ``val`` folders of images.
        ann_dir: Likewise, of label maps.
    """

    def __init__(
        self,
        classes: Sequence[str],
        novel_classes: Sequence[str],
        data_root: str,
        img_dir: str = "img_dir",
        ann_dir: str = "ann_dir",
    ):
        super().__init__(classes[classes[0].lower() == "background" :], novel_classes, data_root)
        self.img_dir, self.ann_dir = img_dir, ann_dir
        self.layout = (f"{img_dir}/train/, val/", f"{ann_dir}/train/, val/")

    def image_ids(self, images: str) -> list[str]:
        paths = list_images(self.require(f"{self.img_dir}/{images}"))
        folder = self.require(f"{self.ann_dir}/{images}")
        maps = {path.stem.casefold(): path for path in list_images(folder)}
        missing = [path.name for path in paths if path.stem.casefold() not in maps]
        if missing:
            raise FewShotError(f"{folder} has no label map for {some_of(missing)}")
        found = {f"{images}/{path.name}": maps[path.stem.casefold()] for path in paths}
        self.label_paths.update(found)
        return list(found)

    def image(self, image_id: str) -> np.ndarray:
        return read_image(self.data_root / self.img_dir / image_id)
