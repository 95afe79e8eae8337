"""Overlays, and sheets of captioned tiles."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from mmfewshot_ext.io.annotations.result_maps import PALETTE
from mmfewshot_ext.io.files import atomic_write
from mmfewshot_ext.structures import IGNORE

TILE = 192
CAPTION = 20
PREVIEW_SIDE = 1024


def to_colour(image: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(np.broadcast_to(image, (*image.shape[:2], 3)), np.uint8)


def shrink(image: np.ndarray) -> np.ndarray:
    """An image at no more than the size of an overlay."""
    scale = PREVIEW_SIDE / max(image.shape[:2])
    if scale >= 1:
        return image
    size = [max(round(side * scale), 1) for side in image.shape[1::-1]]
    return cv2.resize(image, size, interpolation=cv2.INTER_AREA)


def overlay(image: np.ndarray, labels: np.ndarray, ids: np.ndarray | None = None) -> np.ndarray:
    """Tint each label of a map, and dim the background. Sizes need not agree.

    Each object in ``ids`` is outlined, or else each label.
    """
    size = image.shape[1::-1]
    labels = cv2.resize(labels.astype(np.uint8), size, interpolation=cv2.INTER_NEAREST_EXACT)
    colours = cv2.applyColorMap(labels, np.ascontiguousarray(PALETTE[:, None, ::-1]))
    picture = cv2.addWeighted(to_colour(image), 0.55, colours, 0.45, 0)
    outlined = np.where(labels == IGNORE, 0, labels) if ids is None else ids
    outlined = cv2.resize(outlined.astype(np.float32), size, interpolation=cv2.INTER_NEAREST_EXACT)
    picture[outlined != cv2.erode(outlined, np.ones((3, 3), np.uint8))] = 255
    return picture


def heatmap(image: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Lay a map of values in 0-1 over an image: blue is low and red is high."""
    levels = cv2.resize(np.clip(values, 0, 1).astype(np.float32), image.shape[1::-1])
    colours = cv2.applyColorMap((255 * levels).astype(np.uint8), cv2.COLORMAP_TURBO)
    return cv2.addWeighted(to_colour(image), 0.45, colours, 0.55, 0)


def sheet(rows: Sequence[Sequence[tuple[str, np.ndarray]]], tile: int = TILE) -> np.ndarray:
    """Lay out rows of (caption, picture)."""
    height, width = tile + CAPTION + 4, tile + 4
    page = np.full((len(rows) * height, max(map(len, rows)) * width, 3), 255, np.uint8)
    for y, row in enumerate(rows):
        for x, (caption, picture) in enumerate(row):
            cell = page[y * height :, x * width :][:height, :width]
            scale = tile / max(picture.shape[:2])
            size = [max(round(side * scale), 1) for side in picture.shape[1::-1]]
            picture = cv2.resize(to_colour(picture), size, interpolation=cv2.INTER_AREA)
            cell[CAPTION : CAPTION + size[1], 2 : 2 + size[0]] = picture
            font = cv2.FONT_HERSHEY_SIMPLEX
            cv2.putText(cell, caption, (2, CAPTION - 6), font, 0.42, (0, 0, 0), 1, cv2.LINE_AA)
    return page


def write_picture(path: Path, picture: np.ndarray) -> None:
    """In the format of the path's suffix."""
    with atomic_write(path) as file:
        file.write(cv2.imencode(path.suffix, picture)[1].tobytes())
