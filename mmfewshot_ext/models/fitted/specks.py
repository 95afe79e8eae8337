"""Clearing specks, which come from deciding each pixel by itself and would count as objects."""

from collections.abc import Iterable, Iterator, Mapping

import cv2
import numpy as np
import torch
from torch import Tensor

from mmfewshot_ext.structures import IGNORE

from .scale import side_of

SHARE_OF_SMALL_OBJECT = 0.25
SHARE_OF_SQUARED_THICKNESS = 0.25
# Drawing a mask leaves stray pixels. A region is taken for such if it is under both of these.
STRAY_PIXELS, STRAY_SHARE_OF_MASK = 10, 0.001

Speck = tuple[tuple[slice, slice], np.ndarray]  # a box with a margin, and the speck's pixels in it


def small_object(masks: Iterable[Tensor]) -> float:
    """The area that nine in ten of the masks' objects exceed, as a share of a view."""
    shares = []
    for mask in masks:
        areas = _regions(mask.cpu().numpy() == 1)[1][:, cv2.CC_STAT_AREA]
        is_object = areas >= min(
            STRAY_PIXELS, STRAY_SHARE_OF_MASK * areas.sum(), areas.max(initial=0)
        )
        shares.append(areas[is_object] / side_of(mask.shape) ** 2)
    return float(np.quantile(np.concatenate(shares), 0.1, method="lower"))


def clear_specks(labels: Tensor, small_objects: Mapping[int, float], view_area: float) -> Tensor:
    """H x W labels in which each speck has the label that surrounds it most.

    Args:
        labels: A prediction.
        small_objects: By label, what :func:`small_object` gave for the examples.
        view_area: The number of the prediction's pixels in one view.
    """
    cleared = labels.cpu().numpy()
    specks = [
        speck
        for label, small in small_objects.items()
        for speck in _find_specks(cleared == label, small * view_area)
    ]
    # No speck has a say about another, so the order of the classes does not matter.
    for box, inside in specks:
        cleared[box][inside] = IGNORE
    surroundings = [_surrounding_label(cleared[box], inside) for box, inside in specks]
    for (box, inside), label in zip(specks, surroundings, strict=True):
        cleared[box][inside] = label
    return torch.from_numpy(cleared).to(labels.device)


def _find_specks(marked: np.ndarray, small_area: float) -> Iterator[Speck]:
    """The regions of one class that are tiny, both in this image and by the examples.

    In this image, a region is compared with the thickness of its class and not with the area, so
    that the pieces of a broken crack stay.
    """
    if not marked.any():
        return
    outline = sum(np.count_nonzero(np.diff(marked, axis=axis)) for axis in (0, 1))
    regions, statistics = _regions(marked)
    areas = statistics[:, cv2.CC_STAT_AREA]
    thickness = 2 * areas.sum() / max(outline, 1)  # a line's width, or about a disc's radius
    least = min(
        SHARE_OF_SMALL_OBJECT * small_area, SHARE_OF_SQUARED_THICKNESS * thickness**2, areas.max()
    )
    for index in np.flatnonzero(areas < least):
        left, top, width, height, _ = statistics[index]
        box = np.s_[max(top - 1, 0) : top + height + 1, max(left - 1, 0) : left + width + 1]
        yield box, regions[box] == index + 1


def _surrounding_label(labels: np.ndarray, inside: np.ndarray) -> int:
    """The label of more than half of a speck's neighbours, or else the background."""
    touching = cv2.dilate(inside.view(np.uint8), np.ones((3, 3), np.uint8)).view(bool)
    counts = np.bincount(labels[touching & (labels != IGNORE)], minlength=1)
    return int(counts.argmax()) if 2 * counts.max() > counts.sum() else 0


def _regions(marked: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A map that numbers the connected regions from 1, and a row of each one's box and area."""
    _, regions, statistics, _ = cv2.connectedComponentsWithStats(marked.view(np.uint8))
    return regions, statistics[1:].astype(np.int64)
