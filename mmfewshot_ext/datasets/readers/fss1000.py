"""FSS-1000 (Li et al., CVPR 2020), for testing across domains."""

import cv2
import numpy as np

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.io.files import read_lines
from mmfewshot_ext.registry import DATASETS

from .base import SPLITS
from .binary_masks import BinaryMaskReader, Pair, files_by_name, read_mask


@DATASETS.register_module()
class FSS1000(BinaryMaskReader):
    """Everyday objects, with ten images of each class.

    Args:
        data_root: The folder of class folders.
        all_classes: Test every class in the folder, not the 240 of the standard test list.
        size: See :class:`BinaryMaskReader`. The cross-domain benchmark has 400.
    """

    name = "FSS-1000"
    layout = ("CLASS/1.jpg, 1.png, ...",)
    max_classes = 1000

    def __init__(
        self, data_root: str = "data/FSS-1000", all_classes: bool = False, size: int | None = None
    ):
        super().__init__(read_lines(SPLITS / "fss1000_test.txt"), data_root, size)
        if all_classes:
            classes = sorted({path.parent.name for path in self.require(".").glob("*/*.jpg")})
            super().__init__(classes, data_root, size)

    def find_pairs(self) -> dict[str, Pair]:
        root = self.require(".")
        pairs: dict[str, Pair] = {}
        for class_name in self.classes:
            folder = root / class_name
            found = self.paired(files_by_name(folder, ".jpg"), files_by_name(folder, ".png"))
            pairs |= {f"{class_name}/{name}": pair for name, pair in found.items()}
        if not pairs:
            raise FewShotError(
                f"{root} holds none of FSS-1000's 240 test classes. To test the classes that "
                "it does hold, set reader.all_classes=True"
            )
        return pairs

    def image(self, image_id: str) -> np.ndarray:
        """At its mask's size: a few images were published larger."""
        image = super().image(image_id)
        return cv2.resize(image, self.labels(image_id).shape[::-1], interpolation=cv2.INTER_AREA)

    def stored_mask(self, image_id: str) -> np.ndarray:
        """The files hold 0 and 1, or 0 to 255."""
        values = read_mask(self.pairs[image_id].mask, "L")
        return values >= (1 if values.max() == 1 else 128)
