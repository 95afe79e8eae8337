"""What the four test sets of the cross-domain benchmark share."""

import functools
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from mmfewshot_ext.datasets.squares import square_image, square_mask
from mmfewshot_ext.errors import FewShotError, some_of
from mmfewshot_ext.io.files import reading
from mmfewshot_ext.io.images import read_image

from .index_cache import cached_index
from .segmentation import Areas, SegReader

BENCHMARK_SIZE = 400


class Pair(NamedTuple):
    """The files of an image and of its mask."""

    image: Path
    mask: Path


class BinaryMaskReader(SegReader):
    """Every class is novel, and each image has the mask of one class. Its id is ``CLASS/NAME``.

    Args:
        classes: Their names.
        data_root: The dataset's top folder.
        size: Stretch every image and mask to a square of this side, as PATNet does. Models then
            get that square, and are scored on it. ``None`` keeps the files' own sizes.
    """

    def __init__(self, classes: Sequence[str], data_root: str, size: int | None):
        super().__init__(classes, classes, data_root)
        if size is not None and (type(size) is not int or size < 1):
            raise FewShotError(f"reader.size must be a whole number from 1, or None, not {size!r}")
        self.size = size

    @abstractmethod
    def find_pairs(self) -> dict[str, Pair]:
        """The files of each image, by its id."""

    @functools.cached_property
    def pairs(self) -> dict[str, Pair]:
        pairs = self.find_pairs()
        if not pairs:
            layout = "; ".join(self.layout)
            raise FewShotError(f"{self.data_root} holds no image of {self.name} ({layout})")
        return pairs

    def paired(self, images: Mapping[str, Path], masks: Mapping[str, Path]) -> dict[str, Pair]:
        """The images and masks that have the same name. The log counts all others."""
        for files, others, lack in ((images, masks, "mask"), (masks, images, "image")):
            if alone := [str(files[name]) for name in sorted(files.keys() - others.keys())]:
                self.tell(
                    [f"{len(alone)} files have no {lack}, and are left out: {some_of(alone, 3)}"]
                )
        return {name: Pair(images[name], masks[name]) for name in sorted(images.keys() & masks)}

    def stored_image(self, image_id: str) -> np.ndarray:
        """H x W x 3 BGR ``uint8``, at the file's size."""
        return read_image(self.pairs[image_id].image, upright=False)

    def stored_mask(self, image_id: str) -> np.ndarray:
        """H x W booleans, at the file's size."""
        return read_mask(self.pairs[image_id].mask, "L") >= 128

    def image_ids(self, images: str) -> list[str]:
        return list(self.pairs)

    def files(self, image_id: str) -> Sequence[Path]:
        return self.pairs[image_id]

    def image(self, image_id: str) -> np.ndarray:
        image = self.stored_image(image_id)
        return square_image(image, self.size) if self.size else image

    def labels(self, image_id: str) -> np.ndarray:
        """1 on the image's class."""
        mask = self.stored_mask(image_id).view(np.uint8)
        return square_mask(mask, self.size) if self.size else mask

    def mask(self, image_id: str, class_id: int) -> np.ndarray:
        return self.labels(image_id)

    def areas(self, images: str) -> Areas:
        counts = cached_index(
            f"{type(self).__name__}-areas-{self.size}",
            (pair.mask for pair in self.pairs.values()),
            lambda: [int(self.labels(image).sum()) for image in self.pairs],
        )
        class_ids = {name: class_id for class_id, name in enumerate(self.classes, 1)}
        return {
            image: {class_ids[image.partition("/")[0]]: count}
            for image, count in zip(self.pairs, counts, strict=True)
        }

    def protocol(self) -> dict[str, Any]:
        return {"read_at_size": self.size}


def files_by_name(folder: Path, ending: str, pattern: str = "*") -> dict[str, Path]:
    """The files in a folder that match ``pattern + ending``, by their names without the ending."""
    paths = (path for path in folder.glob(pattern + ending) if not path.name.startswith("."))
    return {path.name.removesuffix(ending): path for path in paths}


def read_mask(path: Path, mode: str) -> np.ndarray:
    """A mask's values in one of Pillow's modes."""
    with reading(path, "a mask"), Image.open(path) as image:
        return np.asarray(image.convert(mode))
