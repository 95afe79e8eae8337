"""Your own images and label maps, in MMSegmentation's layout."""

import functools
import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.io.annotations.mask_set import MaskSet
from mmfewshot_ext.io.annotations.masks import Survey, survey
from mmfewshot_ext.io.annotations.naming import Naming
from mmfewshot_ext.io.annotations.pairing import find_label_maps
from mmfewshot_ext.io.images import check_bands, read_image
from mmfewshot_ext.io.images.decoded import turn
from mmfewshot_ext.io.images.decoding import decode
from mmfewshot_ext.io.inputs import LeftOut
from mmfewshot_ext.registry import DATASETS

from .folds import Folds
from .index_cache import cached_index
from .segmentation import Areas, SegReader


@DATASETS.register_module()
class LabelMapFolders(SegReader):
    """Images and masks, which pair and are read as they do for ``segment``.

    What a value means is decided once, from the masks of both lists.

    Args:
        classes: The names of the labels 1, 2, ... A first name "background" stands for 0.
        novel_classes: Those that training never sees.
        data_root: The top folder.
        img_dir: Under it, with ``train`` and ``val`` folders of images.
        ann_dir: Likewise, of masks.
        values: The value or colour (``"#ff0000"``) of each class in the masks, if it is not the
            class's place in ``classes``. 255 is then ignored, and other values are background.
        instances: Each value of a mask is one object, and there is one class.
        stored_pixels: The masks were drawn before the images' EXIF rotation.
        bands: The one to three bands of the images to use, counting from 1.
        val_classes: See :class:`SegReader`, also for ``folds``, ``fold`` and ``name``.
    """

    def __init__(
        self,
        classes: Sequence[str],
        novel_classes: Sequence[str] = (),
        data_root: str = ".",
        img_dir: str = "img_dir",
        ann_dir: str = "ann_dir",
        values: Sequence[int | str] | None = None,
        instances: bool = False,
        stored_pixels: bool = False,
        bands: Sequence[int] | None = None,
        val_classes: Sequence[str] = (),
        folds: Folds | None = None,
        fold: int = 0,
        name: str | None = None,
    ):
        if classes[0].lower() == "background":
            classes = classes[1:]
        super().__init__(classes, novel_classes, data_root, val_classes, folds, fold, name)
        self.img_dir, self.ann_dir = img_dir, ann_dir
        self.layout = (f"{img_dir}/train/, val/", f"{ann_dir}/train/, val/")
        if values is not None and not len(set(values)) == len(values) == len(self.classes):
            raise FewShotError(
                f"values must hold one value for each of {len(self.classes)} classes"
            )
        named = self.classes if values is None else dict(zip(values, self.classes, strict=True))
        self._naming, self._instances = Naming.of(named, dataset=True), instances
        self._stored_pixels, self._bands = stored_pixels, check_bands(bands)
        self._orientations: dict[str, int] = {}

    @functools.cached_property
    def label_paths(self) -> dict[str, Path]:
        """The mask of each image in either list."""
        root, left_out, paths = self.data_root / self.img_dir, LeftOut(), {}
        for images in ("train", "val"):
            folders = root / images, self.data_root / self.ann_dir / images
            if all(folder.is_dir() for folder in folders):
                found = find_label_maps(*folders, left_out).items()
                paths.update({path.relative_to(root).as_posix(): mask for path, mask in found})
        self.tell(left_out.lines("the dataset's files"))
        return paths

    @functools.cached_property
    def _masks(self) -> tuple[MaskSet, dict[str, int]]:
        """What the masks' values mean, and each image's place among the masks."""
        paths = list(self.label_paths.values())
        rows = cached_index(
            "surveys", paths, lambda: [survey(decode(path, str(path)), str(path)) for path in paths]
        )
        sources = list(map(str, paths))
        masks = MaskSet([Survey(*row) for row in rows], sources, self._naming, self._instances)
        legend = [f"{masks.classes[label]} is the {text}" for label, text in masks.origins.items()]
        self.tell(["In the masks, " + ", ".join(legend), *masks.notes], logging.INFO)
        return masks, {image: place for place, image in enumerate(self.label_paths)}

    def image_ids(self, images: str) -> list[str]:
        self.require(f"{self.img_dir}/{images}")
        self.require(f"{self.ann_dir}/{images}")
        return [image for image in self.label_paths if image.startswith(f"{images}/")]

    def files(self, image_id: str) -> Sequence[Path]:
        return [self.data_root / self.img_dir / image_id, self.label_paths[image_id]]

    def areas(self, images: str) -> Areas:
        found = {}
        for image in self.image_ids(images):
            masks, places = self._masks
            found[image] = masks.areas(places[image])
        return found

    def image(self, image_id: str) -> np.ndarray:
        return read_image(self.data_root / self.img_dir / image_id, bands=self._bands)

    def labels(self, image_id: str) -> np.ndarray:
        (masks, places), (image, path) = self._masks, self.files(image_id)
        stored = decode(path, str(path))
        if self._stored_pixels and image_id not in self._orientations:
            self._orientations[image_id] = decode(image, str(image)).orientation
        orientation = self._orientations.get(image_id, stored.orientation)
        return turn(masks.label_map(places[image_id], stored), orientation)
