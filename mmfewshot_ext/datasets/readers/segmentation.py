"""The base class of segmentation readers."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from mmfewshot_ext.errors import FewShotError, some_of
from mmfewshot_ext.structures import IGNORE

from .base import Reader
from .folds import Folds, novel_classes_by_fold

Areas = dict[str, dict[int, int]]


def count_pixels(labels: np.ndarray) -> dict[int, int]:
    """The area of each class in a label map."""
    counts = np.bincount(labels.ravel())[:IGNORE]
    return {int(label): int(counts[label]) for label in np.flatnonzero(counts) if label}


def check_fold(fold: int, num_folds: int = 4) -> int:
    if type(fold) is not int or not 0 <= fold < num_folds:
        *first, last = map(str, range(num_folds))
        choices = f"{', '.join(first)} or {last}" if first else last
        raise FewShotError(f"fold must be {choices}, not {fold!r}")
    return fold


class SegReader(Reader, ABC):
    """Subclasses give :meth:`image_ids`, :meth:`image` and :meth:`labels`.

    Args:
        classes: Their names. Their ids count from 1, since 0 is the background.
        novel_classes: The names of those that training never sees. The rest are base classes.
        data_root: The dataset's top folder.
        val_classes: Validation draws these, in place of the novel classes. Neither training nor
            the test does.
        folds: In place of ``novel_classes``: a list of them for each fold, or a number N of folds
            that each take every Nth class, other than ``val_classes``.
        fold: One of those, counting from 0.
        name: What checkpoints, results and tables call the dataset.
    """

    max_classes = IGNORE - 1  # what a label map can hold

    def __init__(
        self,
        classes: Sequence[str],
        novel_classes: Sequence[str] = (),
        data_root: str = ".",
        val_classes: Sequence[str] = (),
        folds: Folds | None = None,
        fold: int = 0,
        name: str | None = None,
    ):
        super().__init__(data_root)
        self.classes = list(classes)
        if len(set(classes)) < len(classes) or len(classes) > self.max_classes:
            raise FewShotError(f"classes must be at most {self.max_classes} different names")
        if name:
            self.name = str(name)
        self.val_ids = self._ids_of("val_classes", val_classes) if val_classes else []
        if folds is None:
            if fold != 0:
                raise FewShotError(f"fold={fold} has no effect: set reader.folds to have folds")
            novel_ids = [self._ids_of("novel_classes", novel_classes)]
        else:
            if novel_classes:
                raise FewShotError("Give the reader novel_classes or folds, not both")
            others = [each for each in classes if each not in val_classes]
            by_fold = novel_classes_by_fold(others, folds)
            novel_ids = [self._ids_of("Each of folds", names) for names in by_fold]
            self.fold, self.num_folds = check_fold(fold, len(by_fold)), len(by_fold)
        if both := [each for ids in novel_ids for each in ids if each in self.val_ids]:
            raise FewShotError(f"val_classes must not be novel too: {some_of(self.names(both))}")
        self.novel_ids = novel_ids[fold]
        unseen = {*self.novel_ids, *self.val_ids}
        self.base_ids = [each for each in range(1, len(classes) + 1) if each not in unseen]

    def _ids_of(self, key: str, names: Sequence[str]) -> list[int]:
        unknown = [name for name in names if name not in self.classes]
        if unknown or not names:
            raise FewShotError(
                f"{key} must be some of the classes ({some_of(self.classes)}), not {unknown}"
            )
        return [class_id for class_id, name in enumerate(self.classes, 1) if name in names]

    def class_ids(self, split: str) -> list[int]:
        """The classes that the episodes of ``"train"``, ``"val"`` or ``"test"`` draw."""
        if split == "train":
            return self.base_ids
        return self.val_ids if split == "val" and self.val_ids else self.novel_ids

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

    def protocol(self) -> dict[str, Any]:
        """Options of the reader that must be stated with a test's scores."""
        return {}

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
                + (advice if image.shape[1::-1] == labels.shape else "")
            )
        return image, labels


def _relabel(labels: np.ndarray, class_ids: Sequence[int]) -> np.ndarray:
    """Number these classes from 1, and make all others background."""
    table = np.zeros(256, np.uint8)
    table[list(class_ids)] = range(1, len(class_ids) + 1)
    table[IGNORE] = IGNORE
    return cv2.LUT(labels, table)
