"""What is marked in one image, whether it was painted as pixels or drawn as shapes."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import cv2
import numpy as np
from skimage import measure

from mmfewshot_ext.io.images.decoded import turn
from mmfewshot_ext.structures import IGNORE

from .shapes import BACKGROUND, IGNORED, Shapes, Size

_WIDEST_BORDER = np.ones((15, 15), np.uint8)


class Annotation(ABC):
    """The classes in one image. Each array is made when it is asked for, at the upright size.

    Attributes:
        labels: The labels of the classes that it marks, in ascending order.
    """

    labels: list[int]

    @abstractmethod
    def mask(self, label: int | None) -> np.ndarray:
        """H x W ``uint8``: 1 on a class, 0 off it, and 255 to ignore. Classes may overlap.

        For ``None``, or for a class that the image lacks, there is no 1.
        """

    @abstractmethod
    def label_map(self) -> np.ndarray:
        """H x W ``uint8`` labels, with 0 for the background and 255 to ignore."""

    @abstractmethod
    def object_map(self) -> np.ndarray | None:
        """H x W ``int32`` with a number from 1 for each object, and 0 elsewhere.

        It is ``None`` where the annotation does not tell objects apart, as in a label map.
        """

    @abstractmethod
    def drawn_as(self) -> dict[int, str]:
        """For each class with no true outlines, "boxes", "lines", "points" or "strokes"."""

    def is_full(self) -> bool:
        """Whether every object is outlined, and nothing more than a thin border is ignored."""
        ignored = (self.label_map() == IGNORE).view(np.uint8)
        return not (self.drawn_as() or cv2.erode(ignored, _WIDEST_BORDER).any())


class Painted(Annotation):
    """A mask image, as a label map."""

    def __init__(self, label_map: np.ndarray, objects: Callable[[], np.ndarray | None]):
        self._label_map, self._objects = label_map, objects
        present = np.zeros(256, bool)
        present[label_map] = True
        self.labels = (np.flatnonzero(present[1:IGNORE]) + 1).tolist()

    def mask(self, label: int | None) -> np.ndarray:
        table = np.zeros(256, np.uint8)
        table[IGNORE] = IGNORE
        if label:
            table[label] = 1
        return table[self._label_map]

    def label_map(self) -> np.ndarray:
        return self._label_map

    def object_map(self) -> np.ndarray | None:
        return self._objects()

    def drawn_as(self) -> dict[int, str]:
        is_mostly_unmarked = 2 * np.count_nonzero(self._label_map == IGNORE) > self._label_map.size
        return dict.fromkeys(self.labels, "strokes") if is_mostly_unmarked else {}


class Drawn(Annotation):
    """Shapes. Where those of two classes or objects overlap, a map shows the later one."""

    def __init__(self, shapes: Shapes, labels: dict[str, int], size: Size, orientation: int):
        self._shapes, self._labels, self._size, self._turn = shapes, labels, size, orientation
        self.labels = sorted(labels[name] for name in shapes.names if name in labels)

    def _paint(self, labels: dict[str, int]) -> np.ndarray:
        values = labels | {BACKGROUND: 0, IGNORED: IGNORE}
        each = [values.get(region.name) for region in self._shapes.regions]
        return turn(self._shapes.paint(each, self._size), self._turn)

    def mask(self, label: int | None) -> np.ndarray:
        return self._paint({name: 1 for name, own in self._labels.items() if own == label})

    def label_map(self) -> np.ndarray:
        return self._paint(self._labels)

    def object_map(self) -> np.ndarray:
        numbers: dict[object, int] = {}
        values: list[int | None] = []
        of_lines = {region.name for region in self._shapes.regions if region.drawn_as == "lines"}
        for place, (name, _, group, _) in enumerate(self._shapes.regions):
            if name in of_lines and name in self._labels:
                values.append(numbers.setdefault(name, len(numbers) + 1))
            elif name in self._labels:
                key = place if group is None else (name, str(group))
                values.append(numbers.setdefault(key, len(numbers) + 1))
            else:
                values.append(0 if name in (BACKGROUND, IGNORED) else None)
        objects = self._shapes.paint(values, self._size, "I")
        for name in of_lines & numbers.keys():  # lines that meet are one object
            own = objects == numbers[name]
            objects[own] = measure.label(own)[own] + objects.max()
        return turn(objects, self._turn)

    def drawn_as(self) -> dict[int, str]:
        regions = (region for region in self._shapes.regions if region.name in self._labels)
        return {self._labels[each.name]: each.drawn_as for each in regions if each.drawn_as}


class Ignoring(Annotation):
    """Another annotation, with the pixels that are ``missing`` from its image to be ignored."""

    def __init__(self, annotation: Annotation, missing: np.ndarray):
        self._annotation, self._missing = annotation, missing
        self.labels = [label for label in annotation.labels if (self.mask(label) == 1).any()]

    def mask(self, label: int | None) -> np.ndarray:
        return np.where(self._missing, np.uint8(IGNORE), self._annotation.mask(label))

    def label_map(self) -> np.ndarray:
        return np.where(self._missing, np.uint8(IGNORE), self._annotation.label_map())

    def object_map(self) -> np.ndarray | None:
        objects = self._annotation.object_map()
        return None if objects is None else np.where(self._missing, 0, objects)

    def drawn_as(self) -> dict[int, str]:
        return self._annotation.drawn_as()

    def is_full(self) -> bool:
        return self._annotation.is_full()
