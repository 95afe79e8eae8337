"""Transforms that repeat PFENet's, HSNet's and HDMNet's code exactly, for their weights."""

from typing import Any, ClassVar

import cv2
import numpy as np
from mmcv.transforms import BaseTransform

from mmfewshot_ext.registry import TRANSFORMS
from mmfewshot_ext.structures import IGNORE

from .squares import square_image, square_mask
from .transforms import Letterbox


@TRANSFORMS.register_module()
class PFENetLetterbox(Letterbox):
    """PFENet's test input: a :class:`Letterbox` that also enlarges, and gives ``float32`` pixels.

    It adds a ``canvas_shape``, so the prediction is resized with its padding to a square on the
    original's longer side, and cropped afterwards. That shifts it by up to 2 % of the image.

    Args:
        size: The side of the square.
    """

    protocol: ClassVar[dict[str, Any]] = {"resized_with_padding": True}

    def __init__(self, size: int):
        super().__init__(size, enlarge=True)

    def transform(self, results: dict) -> dict:
        results["canvas_shape"] = (max(results["img"].shape[:2]),) * 2
        return super().transform(dict(results, img=results["img"].astype(np.float32)))

    def _scaled(self, side: int, longer: int) -> int:
        """The ratio is a float, so a side that should be a multiple of 8 can fall just short."""
        return self.size if side == longer else int(side * (self.size / longer))


@TRANSFORMS.register_module()
class HSNetStretch(BaseTransform):
    """HSNet's input: a square, by Pillow's bilinear filter and PyTorch's ``nearest`` for masks.

    Args:
        size: The side of the square.
    """

    deterministic = True

    def __init__(self, size: int):
        self.shape = size, size

    def transform(self, results: dict) -> dict:
        image = results["img"]
        results.update(ori_shape=image.shape[:2], img_shape=self.shape, pad_shape=self.shape)
        results["img"] = square_image(image, self.shape[0])
        if "gt_seg_map" in results:
            results["gt_seg_map"] = square_mask(results["gt_seg_map"], self.shape[0])
        return results


@TRANSFORMS.register_module()
class HDMNetStretch(BaseTransform):
    """HDMNet's input: a square of ``float32`` pixels, by OpenCV's bilinear filter.

    Args:
        size: The side of the square.
    """

    deterministic = True

    def __init__(self, size: int):
        self.shape = size, size

    def transform(self, results: dict) -> dict:
        image = results["img"]
        results.update(ori_shape=image.shape[:2], img_shape=self.shape, pad_shape=self.shape)
        results["img"] = cv2.resize(image.astype(np.float32), self.shape)
        if "gt_seg_map" in results:
            mask = results["gt_seg_map"]
            results["gt_seg_map"] = cv2.resize(mask, self.shape, interpolation=cv2.INTER_NEAREST)
        return results


@TRANSFORMS.register_module()
class IgnoredAsBackground(BaseTransform):
    """Turn the label 255 into 0, so that the loss counts it as background, as HSNet's does."""

    deterministic = True

    def transform(self, results: dict) -> dict:
        mask = results["gt_seg_map"]
        return dict(results, gt_seg_map=mask * (mask != IGNORE))
