"""FSS-1000 (Li et al., CVPR 2020), for testing across domains."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.io.files import read_lines, reading
from mmfewshot_ext.io.images import read_image
from mmfewshot_ext.registry import DATASETS

from .base import SPLITS
from .segmentation import Areas, SegReader


@DATASETS.register_module()
class FSS1000(SegReader):
    """Every class is novel.

    Args:
        data_root: The folder of class folders.
        all_classes: Test every class in the folder, not the 240 of the standard test list.
    """

    name = "FSS-1000"
    layout = ("CLASS/1.jpg, 1.png, ...",)
    max_classes = 1000

    def __init__(self, data_root: str = "data/FSS-1000", all_classes: bool = False):
        classes = read_lines(SPLITS / "fss1000_test.txt")
        super().__init__(classes, classes, data_root)
        if all_classes:
            classes = sorted({path.parent.name for path in self.require(".").glob("*/*.jpg")})
            super().__init__(classes, classes, data_root)

    def image_ids(self, images: str) -> list[str]:
        root = self.require(".")
        paths = (path for name in self.classes for path in sorted((root / name).glob("*.jpg")))
        ids = [f"{path.parent.name}/{path.stem}" for path in paths]
        if not ids:
            raise FewShotError(
                f"{root} holds none of FSS-1000's 240 test classes. To test the classes that "
                "it does hold, set reader.all_classes=True"
            )
        return ids

    def areas(self, images: str) -> Areas:
        class_ids = {name: class_id for class_id, name in enumerate(self.classes, 1)}
        return {
            image: {class_ids[image.split("/")[0]]: int(self.labels(image).sum())}
            for image in self.image_ids(images)
        }

    def files(self, image_id: str) -> Sequence[Path]:
        return [self.data_root / f"{image_id}{suffix}" for suffix in (".jpg", ".png")]

    def image(self, image_id: str) -> np.ndarray:
        """At its mask's size: a few images were published larger."""
        image = read_image(self.data_root / f"{image_id}.jpg", upright=False)
        return cv2.resize(image, self.labels(image_id).shape[::-1], interpolation=cv2.INTER_AREA)

    def labels(self, image_id: str) -> np.ndarray:
        """1 on the image's one object. The files hold 0 and 1, or 0 to 255."""
        path = self.data_root / f"{image_id}.png"
        with reading(path, "a mask"), Image.open(path) as image:
            values = np.asarray(image.convert("RGB")).max(2)
        return (values > values.max() / 2).view(np.uint8)

    def mask(self, image_id: str, class_id: int) -> np.ndarray:
        return self.labels(image_id)
