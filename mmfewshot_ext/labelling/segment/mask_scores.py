"""Label maps scored against known masks. Each class is pooled over the images."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

import numpy as np

from mmfewshot_ext.evaluation.iou import iou, overlap
from mmfewshot_ext.io.annotations.image_annotation import Annotation
from mmfewshot_ext.structures import IGNORE

from .measures import Ruler
from .object_scores import Counts, compare_objects, summarise_objects
from .objects import paint_ids


class Overlap(NamedTuple):
    """The pixels of one class that are marked in ``both`` maps, in ``either``, and in the truth.

    It has the counts of the ``objects`` too, if the truth tells those apart.
    """

    both: int
    either: int
    true: int
    objects: Counts | None = None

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


def compare(
    predicted: np.ndarray, parts: np.ndarray | None, truth: Annotation, ruler: Ruler
) -> Overlaps:
    """Score a label map, for the ruler's classes. Where the truth is 255, nothing counts."""
    true_labels, true_parts, overlaps = truth.label_map(), truth.object_map(), {}
    # The pixels of a class that the ruler does not know count for nothing either.
    table = np.full(256, IGNORE, np.uint8)
    table[[0, *ruler.classes]] = [0, *ruler.classes]
    true_labels = table[true_labels]
    if true_parts is not None:
        both_sides = ruler.find(predicted, parts), ruler.find(true_labels, true_parts)
    for label in ruler.classes:
        both, either = overlap(predicted == label, true_labels, label)
        if not either:
            continue
        counts = None
        if true_parts is not None:
            own = ([each for each in side if each.label == label] for side in both_sides)
            found, true = (paint_ids(objects, predicted.shape) for objects in own)
            counts = compare_objects(found, true, true_labels == IGNORE)
        overlaps[label] = Overlap(both, either, int(np.count_nonzero(true_labels == label)), counts)
    return overlaps


def mean_iou(overlaps: Overlaps) -> float | None:
    """The mean over the classes, without the background. It is ``None`` if there is no class."""
    counts = [(each.both, each.either) for each in overlaps.values()]
    return round(float(iou(counts).mean()), 2) if counts else None


def summarise(images: Collection[Overlaps], classes: Mapping[int, str]) -> dict[str, Any]:
    """The ``mIoU`` of some images, and under ``classes`` each one's own scores."""
    pooled, by_class = {}, dict[str, dict[str, Any]]()
    for label, name in classes.items():
        if own := [image[label] for image in images if label in image]:
            both, either, true = np.sum([each[:3] for each in own], 0).tolist()
            pooled[label] = Overlap(both, either, true)
            by_class[name] = {"IoU": pooled[label].iou, "area_ratio": pooled[label].area_ratio}
            if counts := [each.objects for each in own if each.objects and any(each.objects)]:
                by_class[name]["objects"] = summarise_objects(counts)
    return {"mIoU": mean_iou(pooled), "classes": by_class, "images": len(images)}
