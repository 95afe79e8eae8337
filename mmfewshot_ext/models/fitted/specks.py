"""Clearing specks, which come from deciding each pixel by itself and would count as objects."""

from collections.abc import Iterable, Mapping

import cv2
import numpy as np
import torch
from torch import Tensor

from .scale import side_of

SHARE_OF_SMALL_OBJECT = 0.25
SHARE_OF_SQUARED_THICKNESS = 0.25


def small_object(masks: Iterable[Tensor]) -> float:
    """The area that nine in ten of the masks' objects exceed, as a share of a view."""
    areas = [_regions(mask.cpu().numpy() == 1)[1][1:] / side_of(mask.shape) ** 2 for mask in masks]
    return float(np.quantile(np.concatenate(areas), 0.1, method="lower"))


def clear_specks(labels: Tensor, small_objects: Mapping[int, float], view_area: float) -> Tensor:
    """H x W labels without the regions that are tiny, both in this image and by the examples.

    In this image, a region is compared with the thickness of its class and not with the area, so
    that the pieces of a broken crack stay.

    Args:
        labels: A prediction.
        small_objects: By label, what :func:`small_object` gave for the examples.
        view_area: The number of the prediction's pixels in one view.
    """
    cleared = labels.cpu().numpy()
    for label, small in small_objects.items():
        marked = cleared == label
        if not marked.any():
            continue
        regions, areas = _regions(marked)
        outline = sum(np.count_nonzero(np.diff(marked, axis=axis)) for axis in (0, 1))
        thickness = (
            2 * areas[1:].sum() / max(outline, 1)
        )  # a line's width, or about a disc's radius
        least = min(
            SHARE_OF_SMALL_OBJECT * small * view_area,
            SHARE_OF_SQUARED_THICKNESS * thickness**2,
            areas[1:].max(),
        )
        if areas[1:].min() < least:
            cleared[marked] = np.where(areas < least, 0, label).astype(np.uint8)[regions[marked]]
    return torch.from_numpy(cleared).to(labels.device)


def _regions(marked: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A map that numbers the connected regions from 1, and the area that has each number."""
    _, regions, statistics, _ = cv2.connectedComponentsWithStats(marked.view(np.uint8))
    return regions, statistics[:, cv2.CC_STAT_AREA].astype(np.int64)
