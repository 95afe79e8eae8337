"""A dataset of your own: one `.npz` file with `images` (N x H x W x 3, BGR) and `labels` (N)."""

from collections.abc import Iterable

import numpy as np

from mmfewshot_ext.datasets.readers import ClsReader
from mmfewshot_ext.registry import DATASETS


@DATASETS.register_module()
class ArrayFile(ClsReader):
    name = "arrays"

    def __init__(self, data_root: str, num_test_classes: int = 5):
        super().__init__(data_root)  # `data_root` is a setting, so the runner passes it
        self.num_test_classes = num_test_classes

    def classes(self) -> dict[str, list[str]]:
        """Which images show which class. An image's id is any string."""
        with np.load(self.data_root) as arrays:
            self.images, labels = arrays["images"], arrays["labels"]
        return {
            str(label): [str(index) for index in np.flatnonzero(labels == label)]
            for label in np.unique(labels)
        }

    def parts(self, names: Iterable[str]) -> dict[str, str]:
        """Which classes are for training, and which for testing."""
        test = list(names)[-self.num_test_classes :]
        return {name: "test" if name in test else "train" for name in names}

    def image(self, image_id: str) -> np.ndarray:
        return self.images[int(image_id)]
