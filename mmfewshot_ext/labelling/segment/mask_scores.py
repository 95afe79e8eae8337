"""Label maps scored against known masks. Each class is pooled over the images."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from mmfewshot_ext.evaluation.iou import iou, overlap


class Overlap(NamedTuple):
    """The pixels of one class that are marked in ``both`` maps, in ``either``, and in the truth."""

    both: int
    either: int
    true: int

    @property
    def iou(self) -> float:
        """The intersection over the union, in percent."""
        return round(float(iou([self.both, self.either])), 2)

    @property
    def area_ratio(self) -> float | None:
        """The predicted area over the true one, or ``None`` if there is no true area."""
        return round((self.either + self.both - self.true) / self.true, 3) if self.true else None


Overlaps = dict[int, Overlap]
"""By label. A class that neither map shows is left out."""


def compare(predicted: np.ndarray, truth: np.ndarray, labels: Iterable[int]) -> Overlaps:
    """Count each class's pixels in two label maps. Where the truth is 255, none are counted."""
    overlaps = {}
    for label in labels:
        both, either = overlap(predicted == label, truth, label)
        if either:
            overlaps[label] = Overlap(both, either, int(np.count_nonzero(truth == label)))
    return overlaps


def mean_iou(overlaps: Overlaps) -> float | None:
    """The mean over the classes, without the background. It is ``None`` if there is no class."""
    counts = [(each.both, each.either) for each in overlaps.values()]
    return round(float(iou(counts).mean()), 2) if counts else None


def summarise(images: Collection[Overlaps], classes: Mapping[int, str]) -> dict[str, Any]:
    """The ``mIoU`` of some images, and under ``classes`` each one's ``IoU`` and ``area_ratio``."""
    pooled = {
        label: Overlap(*map(sum, zip(*own, strict=True)))
        for label in classes
        if (own := [image[label] for image in images if label in image])
    }
    by_class = {
        classes[label]: {"IoU": each.iou, "area_ratio": each.area_ratio}
        for label, each in pooled.items()
    }
    return {"mIoU": mean_iou(pooled), "classes": by_class, "images": len(images)}
