"""PASCAL-5i: PASCAL VOC 2012 in four folds, with its label maps read exactly as published."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from mmfewshot_ext.errors import FewShotError, some_of
from mmfewshot_ext.io.files import read_lines, reading
from mmfewshot_ext.io.images import read_image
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


@DATASETS.register_module()
class Pascal5i(SegReader):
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
        self.label_paths: dict[str, Path] = {}  # filled in by `image_ids`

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
                self.tell([message])
        # VOC's own labels are the more exact, so they win where both have an image.
        for folder in reversed(folders):
            self.label_paths.update({path.stem: path for path in folder.iterdir()})
        missing = [image for image in ids if image not in self.label_paths]
        if missing:
            raise FewShotError(f"{some_of(folders)} hold no labels for {some_of(missing, 3)}")
        return ids

    def image(self, image_id: str) -> np.ndarray:
        return read_image(self.data_root / "JPEGImages" / f"{image_id}.jpg", upright=False)

    def files(self, image_id: str) -> Sequence[Path]:
        return [self.data_root / "JPEGImages" / f"{image_id}.jpg", self.label_paths[image_id]]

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
class PascalVOC(Pascal5i):
    """The same files with no folds: all twenty classes are for training. As a ``train_reader``,
    this is the source of the cross-domain benchmark.

    Args:
        data_root: ``VOCdevkit/VOC2012``.
    """

    name = "PASCAL VOC"

    def __init__(self, data_root: str = "data/VOCdevkit/VOC2012"):
        super().__init__(data_root)
        self.fold = None
        self.base_ids = sorted([*self.base_ids, *self.novel_ids])
        self.novel_ids = []
