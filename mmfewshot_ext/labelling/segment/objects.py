"""The objects of a label map, and the splitting of those that touch."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

import cv2
import numpy as np
from scipy import ndimage
from skimage import measure, morphology, segmentation

from mmfewshot_ext.io.annotations.image_annotation import Annotation
from mmfewshot_ext.structures.objects import MaskObject

NECKS = (0.07, 0.15, 0.3)
"""The least narrowing at which a region is cut: 0.07 is a neck about 7 % narrower than the
narrower part beside it. The first is the default, and the examples may choose a later one."""

_PIXEL_NOISE = 4  # added to every radius, so that the rough edge of a small object is no neck
_AROUND = np.ones((3, 3), np.uint8)


def find_objects(
    labels: np.ndarray, necks: Mapping[int, float | None], parts: np.ndarray | None = None
) -> Iterator[MaskObject]:
    """The objects of each class in turn, from the top. Each marked pixel is in exactly one.

    Args:
        labels: H x W ``uint8`` labels.
        necks: For each label to look for, one of :data:`NECKS`, or ``None`` to split nothing.
        parts: H x W, a number for each object that is known already, and 0 elsewhere.
    """
    for label, neck in necks.items():
        marked = (labels == label).view(np.uint8)
        left, top, width, height = cv2.boundingRect(marked)
        if not width:
            continue
        box = slice(top, top + height), slice(left, left + width)
        known = None if parts is None else np.where(marked[box], parts[box], 0)
        if known is not None and known.any():
            rest = cv2.connectedComponents(np.where(known, 0, marked[box]))[1]
            yield from _numbered(np.where(rest, rest + known.max(), known), label, left, top)
        else:
            for region in regions(MaskObject(label, left, top, marked[box])):
                yield from _split(region, neck) if neck else [region]


def regions(each: MaskObject) -> Iterator[MaskObject]:
    """The connected pieces of an object."""
    numbers = cv2.connectedComponents(each.mask.view(np.uint8))[1]
    return _numbered(numbers, each.label, each.left, each.top)


def paint_ids(objects: Iterable[MaskObject], shape: tuple[int, ...]) -> np.ndarray:
    """A map with each object's number, from 1 in their order, and 0 elsewhere."""
    ids = np.zeros(shape, np.int32)
    for number, each in enumerate(objects, 1):
        left, top, right, bottom = each.box
        ids[top:bottom, left:right][each.mask] = number
    return ids


def _numbered(numbers: np.ndarray, label: int, left: int, top: int) -> Iterator[MaskObject]:
    """An object for each number of a map whose corner is at (left, top)."""
    boxes = [box for box in enumerate(ndimage.find_objects(numbers), 1) if box[1]]
    for number, (rows, columns) in sorted(boxes, key=lambda box: [axis.start for axis in box[1]]):
        mask = numbers[rows, columns] == number
        yield MaskObject(label, left + columns.start, top + rows.start, mask)


def _split(region: MaskObject, neck: float) -> Iterable[MaskObject]:
    """Cut a region at its necks, by a watershed of each pixel's distance from the edge."""
    inside = cv2.copyMakeBorder(region.mask.view(np.uint8), 1, 1, 1, 1, cv2.BORDER_CONSTANT)
    distance = cv2.distanceTransform(inside, cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    radius = cv2.GaussianBlur(distance, (0, 0), 1, borderType=cv2.BORDER_CONSTANT) * inside
    peaks = (radius == cv2.dilate(radius, _AROUND)) & inside
    if cv2.connectedComponents(peaks)[0] <= 2:  # the background and one peak, as most regions have
        return [region]
    # On a logarithmic scale, a neck has the same depth in large objects as in small ones.
    height = np.log1p(radius / _PIXEL_NOISE)
    plateaus = morphology.local_maxima(morphology.reconstruction(height - neck, height))
    count, centres = cv2.connectedComponents(plateaus & inside)
    if count <= 2:
        return [region]
    parts = segmentation.watershed(-radius, centres, connectivity=2, mask=inside)
    return _numbered(parts, region.label, region.left - 1, region.top - 1)


def choose_necks(annotations: Iterable[Annotation]) -> dict[int, float]:
    """For each class whose objects touch in an example, the neck that counts those best."""
    errors: dict[int, np.ndarray] = defaultdict(lambda: np.zeros(len(NECKS), int))
    for annotation in annotations:
        objects = annotation.object_map()
        if objects is None:
            continue
        labels = annotation.label_map()
        for label in annotation.labels:
            own = np.where(labels == label, objects, 0)
            if (ndimage.maximum_filter(own, 3) > own)[own > 0].any():
                counts = [sum(1 for _ in find_objects(labels, {label: neck})) for neck in NECKS]
                errors[label] += np.abs(np.subtract(counts, measure.label(own).max()))
    return {label: NECKS[errors[label].argmin()] for label in sorted(errors)}
