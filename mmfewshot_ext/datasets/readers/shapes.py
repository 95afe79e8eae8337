"""Coloured shapes, drawn on demand: data for the demo and the tests that needs no download."""

import colorsys
import functools
from collections.abc import Iterable

import cv2
import numpy as np

from mmfewshot_ext.registry import DATASETS

from .classification import ClsReader, Members
from .segmentation import SegReader, check_fold

NUM_CLASSES = 20
KINDS = ("polygon", "star", "flower", "ring")
NAMES = [f"{KINDS[index // 5]}{3 + index % 5}" for index in range(NUM_CLASSES)]
LARGEST_KEPT_SIZE = 100  # of scenes that stay in memory, where all together take up to 80 MB


def _background(rng: np.random.Generator, size: int) -> np.ndarray:
    blotches = rng.integers(40, 150) + rng.integers(-25, 25, (4, 4, 3))
    return cv2.resize(blotches.astype(np.uint8), (size, size), interpolation=cv2.INTER_CUBIC)


def _draw(
    rng: np.random.Generator, image: np.ndarray, index: int, centre: np.ndarray, radius: float
) -> np.ndarray:
    """Paint a class's outline, in a colour near its own, and return where."""
    kind, corners = KINDS[index // 5], 3 + index % 5
    count = {"star": 2 * corners, "flower": 12 * corners}.get(kind, corners)
    angles = np.arange(count) * 2 * np.pi / count
    radii = radius * (0.8 + 0.2 * np.cos(corners * angles)) ** (2 if kind == "star" else 1)
    radii = np.maximum(radii, radius / 2)
    angles += rng.uniform(0, 2 * np.pi)
    outline = np.stack([np.cos(angles), np.sin(angles)], axis=1) * radii[:, None]
    contours = [outline, outline / 3] if kind == "ring" else [outline]
    mask = np.zeros(image.shape[:2], np.uint8)
    cv2.fillPoly(mask, [np.rint(centre + contour).astype(np.int32) for contour in contours], 1)
    hue = (index * 13 % NUM_CLASSES + rng.uniform(-0.1, 0.1)) / NUM_CLASSES
    colour = colorsys.hsv_to_rgb(hue % 1, rng.uniform(0.8, 1), rng.uniform(0.8, 1))
    image[mask > 0] = np.array(colour) * 255
    return mask > 0


def _draw_scene(
    image_id: str, size: int, base_ids: tuple[int, ...], novel_ids: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """An image and its labels."""
    images, number = image_id.split("-")
    num_novel = 0 if images == "train" else 2
    rng = np.random.default_rng([num_novel, int(number)])
    class_ids = [
        *rng.choice(base_ids, 3 - num_novel, replace=False),
        *rng.choice(novel_ids, num_novel, replace=False),
    ]
    image, labels = _background(rng, size), np.zeros((size, size), np.uint8)
    for class_id, corner in zip(class_ids, rng.permutation(4), strict=False):
        centre = (np.array(divmod(corner, 2)) / 2 + rng.uniform(0.2, 0.3, 2)) * size
        radius = rng.uniform(0.22, 0.3) * size
        labels[_draw(rng, image, class_id - 1, centre, radius)] = class_id
    return image, labels


# A run reads each scene for its index, for its digest, and in many episodes.
_kept_scene = functools.lru_cache(maxsize=2000)(_draw_scene)


@functools.lru_cache(maxsize=1000)
def _icon(image_id: str, size: int) -> np.ndarray:
    name, number = image_id.split("-")
    rng = np.random.default_rng([NAMES.index(name), int(number), 1])
    image = _background(rng, size)
    centre, radius = rng.uniform(0.4, 0.6, 2) * size, rng.uniform(0.3, 0.45) * size
    _draw(rng, image, NAMES.index(name), centre, radius)
    return image


@DATASETS.register_module()
class ShapeScenes(SegReader):
    """Three shapes an image. Training images hold base classes only. Each validation image
    holds two novel classes and a base class, so only the support tells which is meant.

    Args:
        fold: Its novel classes are every fourth of the 20.
        size: The side of an image.
        num_images: In each list.
    """

    name = "shapes"

    def __init__(self, fold: int = 0, size: int = 97, num_images: int = 400):
        self.fold = check_fold(fold)
        super().__init__(NAMES, NAMES[fold::4])
        self.size = size
        self.num_images = num_images

    def image_ids(self, images: str) -> list[str]:
        return [f"{images}-{number}" for number in range(self.num_images)]

    def image(self, image_id: str) -> np.ndarray:
        return self._scene(image_id)[0].copy()

    def labels(self, image_id: str) -> np.ndarray:
        return self._scene(image_id)[1].copy()

    def _scene(self, image_id: str) -> tuple[np.ndarray, np.ndarray]:
        draw = _kept_scene if self.size <= LARGEST_KEPT_SIZE else _draw_scene
        return draw(image_id, self.size, tuple(self.base_ids), tuple(self.novel_ids))


@DATASETS.register_module()
class ShapeIcons(ClsReader):
    """One shape an image, 40 images a class. Every fourth class is for testing."""

    name = "shapes"
    size = 28

    def classes(self) -> Members:
        return {name: [f"{name}-{number}" for number in range(40)] for name in NAMES}

    def parts(self, names: Iterable[str]) -> dict[str, str]:
        return {name: "train" if index % 4 else "test" for index, name in enumerate(NAMES)}

    def image(self, image_id: str) -> np.ndarray:
        return _icon(image_id, self.size).copy()
