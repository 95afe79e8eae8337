"""Parting objects that touch, along the rims that a model has learnt from the examples.

The model is fitted to one more target for such a class: which of its pixels lie near the edge of
their own object. Each core that it finds between the rims of a query then grows into an object.
"""

from collections.abc import Mapping

import cv2
import numpy as np
from mmseg.structures import SegDataSample
from scipy import ndimage
from skimage import morphology, segmentation

from mmfewshot_ext.structures import IGNORE
from mmfewshot_ext.structures.objects import MaskObject

from .objects import regions

RIM = 0.4
"""A rim reaches this share of the way from an object's edge to its deepest point."""
DEPTH = 0.33
"""Two cores are two objects if the chance of a rim rises by this much between them."""
SHARE_OF_SMALL_OBJECT = 0.5
"""A part is no object if it is under this share of the area that nine in ten examples exceed."""
# As shares of the side of an example: how far the chances are blurred, and how near two objects
# must come for the pixels between them to be a rim too.
BLUR, GAP = 1 / 350, 1 / 200


def rim_mask(objects: np.ndarray) -> np.ndarray:
    """From a map of one class's objects: 1 on their rims, 0 on their cores, and 255 elsewhere."""
    mask = np.full(objects.shape, IGNORE, np.uint8)
    for number, box in enumerate(ndimage.find_objects(objects), 1):
        if box:
            inside = objects[box] == number
            depth = ndimage.distance_transform_edt(np.pad(inside, 1))[1:-1, 1:-1]
            mask[box][inside] = (depth <= RIM * depth.max())[inside]
    size = 2 * max(round(GAP * objects.size**0.5), 1) + 1
    lowest = ndimage.minimum_filter(np.where(objects > 0, objects, objects.max() + 1), size)
    mask[ndimage.maximum_filter(objects, size) > lowest] = 1
    return mask


def part_objects(
    sample: SegDataSample, small_objects: Mapping[int, float]
) -> tuple[np.ndarray, np.ndarray | None]:
    """A prediction's labels, and a number for each object of the classes that have ``rims``.

    Args:
        sample: From the model's ``predict``.
        small_objects: By label, the share of an example that nine in ten of its objects exceed.
    """
    labels: np.ndarray = sample.pred_sem_seg.data[0].cpu().numpy()
    if not sample.get("rims"):
        return labels, None
    parts, count = np.zeros(labels.shape, np.int32), 0
    for label, rims in sample.rims.items():
        cores = 1 - rims.cpu().numpy().astype(np.float32) / 255
        cores = cv2.GaussianBlur(cores, (0, 0), max(BLUR * sample.view_area**0.5, 0.5))
        least = SHARE_OF_SMALL_OBJECT * small_objects[label] * sample.view_area
        for region in list(regions(MaskObject(label, 0, 0, labels == label))):
            left, top, right, bottom = region.box
            box = slice(top, bottom), slice(left, right)
            if region.mask.sum() < least:
                labels[box][region.mask] = 0
                continue
            numbers = _part(region.mask, cores[box], least)
            parts[box][region.mask] = numbers[region.mask] + count
            count += int(numbers.max())
    return labels, parts


def _part(inside: np.ndarray, cores: np.ndarray, least: float) -> np.ndarray:
    """Numbers for the objects of one connected region, none of which is under the least area."""
    height = np.pad(np.where(inside, cores, -1), 1, constant_values=-1)
    plateaus = morphology.local_maxima(morphology.reconstruction(height - DEPTH, height))
    seeds = ndimage.label(plateaus[1:-1, 1:-1] & inside, np.ones((3, 3)))[0]
    if seeds.max() < 2:
        return inside.astype(np.int32)
    numbers = segmentation.watershed(-cores, seeds, connectivity=2, mask=inside)
    areas = np.bincount(numbers[inside])
    is_kept = areas >= min(least, int(areas.max()))
    if not is_kept[1:].all():
        seeds = np.where(is_kept[seeds], seeds, 0)
        numbers = segmentation.watershed(-cores, seeds, connectivity=2, mask=inside)
    return numbers
