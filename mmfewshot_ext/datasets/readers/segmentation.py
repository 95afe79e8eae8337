"""The base class of segmentation readers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import cv2
import numpy as np

from mmfewshot_ext.errors import FewShotError, some_of
from mmfewshot_ext.structures import IGNORE

from .base import Reader

Areas = dict[str, dict[int, int]]


def count_pixels(labels: np.ndarray) -> dict[int, int]:
    """The area of each class in a label map."""
    counts = np.bincount(labels.ravel())[:IGNORE]
    return {int(label): int(counts[label]) for label in np.flatnonzero(counts) if label}


def check_fold(fold: int) -> int:
    if type(fold) is not int or not 0 <= fold < 4:
        raise FewShotError(f"fold must be 0, 1, 2 or 3, not {fold!r}")
    return fold


class SegReader(Reader, ABC):
    """Subclasses give :meth:`image_ids`, :meth:`image` and :meth:`labels`.

    Args:
        classes: Their names. Their ids count from 1, since 0 is the background.
        novel_classes: The names of those that training never sees. The rest are base classes.
        data_root: The dataset's top folder.
    """

    max_classes = IGNORE - 1  # what a label map can hold

    def __init__(self, classes: Sequence[str], novel_classes: Sequence[str], data_root: str = "."):
        super().__init__(data_root)
        self.classes = list(classes)
        if len(set(classes)) < len(classes) or len(classes) > self.max_classes:
            raise FewShotError(f"classes must be at most {self.max_classes} different names")
        unknown = [name for name in novel_classes if name not in classes]
        if unknown or not novel_classes:
            raise FewShotError(
                f"novel_classes must be some of the classes ({some_of(classes)}), not {unknown}"
            )
        self.novel_ids = [i for i, name in enumerate(classes, 1) if name in novel_classes]
        self.base_ids = [i for i, name in enumerate(classes, 1) if name not in novel_classes]

    @abstractmethod
    def image_ids(self, images: str) -> list[str]:
        """The list of ``"train"`` or ``"val"`` images."""

    @abstractmethod
    def image(self, image_id: str) -> np.ndarray:
        """H x W x 3 BGR ``uint8``."""

    @abstractmethod
    def labels(self, image_id: str) -> np.ndarray:
        """H x W ``uint8`` class ids, with 0 for the background and 255 to ignore."""

    def areas(self, images: str) -> Areas:
        """For each image of a list, the pixels of each class that it shows."""
        return {image: count_pixels(self.labels(image)) for image in self.image_ids(images)}

    def mask(self, image_id: str, class_id: int) -> np.ndarray:
        """H x W ``uint8``: 1 on the class, 0 off it and 255 to ignore."""
        return _relabel(self.labels(image_id), [class_id])

    def base_labels(self, labels: np.ndarray) -> np.ndarray:
        """A label map with the base learner's channels for labels."""
        return _relabel(labels, self.base_ids)

    def names(self, class_ids: Sequence[int]) -> list[str]:
        return [self.classes[class_id - 1] for class_id in class_ids]

    def read(self, image_id: str, class_id: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """An image with one class's mask, or with its whole label map."""
        image = self.image(image_id)
        labels = self.labels(image_id) if class_id is None else self.mask(image_id, class_id)
        if image.shape[:2] != labels.shape:
            sizes = [f"{array.shape[1]}x{array.shape[0]}" for array in (image, labels)]
            advice = ". If they were drawn before its EXIF rotation, set reader.stored_pixels=True"
            raise FewShotError(
                f"The image {image_id} in {self.data_root} is {sizes[0]}, but its labels {sizes[1]}"
                + advice * (image.shape[1::-1] == labels.shape)
            )
        return image, labels


def _relabel(labels: np.ndarray, class_ids: Sequence[int]) -> np.ndarray:
    """Number these classes from 1, and make all others background."""
    table = np.zeros(256, np.uint8)
    table[list(class_ids)] = range(1, len(class_ids) + 1)
    table[IGNORE] = IGNORE
    return cv2.LUT(labels, table)
