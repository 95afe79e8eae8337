"""Transforms of ``img`` (H x W x C BGR ``uint8``) and, if it is there, ``gt_seg_map``."""

from collections.abc import Sequence

import cv2
import numpy as np
from mmcv.transforms import BaseTransform

from mmfewshot_ext.registry import TRANSFORMS
from mmfewshot_ext.structures import IGNORE


def _pad(array: np.ndarray, size: int, value: int) -> np.ndarray:
    bottom, right = size - array.shape[0], size - array.shape[1]
    return cv2.copyMakeBorder(array, 0, bottom, 0, right, cv2.BORDER_CONSTANT, value=value)


@TRANSFORMS.register_module()
class Letterbox(BaseTransform):
    """BAM's test input: shrink to fit a square, then pad at the right and bottom with black.

    Adds ``ori_shape``, ``img_shape`` (the unpadded part), and the ``pad_shape`` and
    ``img_padding_size`` by which mmseg undoes the padding.

    Args:
        size: The side of the square.
        multiple: The sides of a resized image are rounded down to a multiple of this.
        enlarge: Also resize images that fit already. BAM leaves them as they are.
    """

    deterministic = True

    def __init__(self, size: int, multiple: int = 8, enlarge: bool = False):
        self.size = size
        self.multiple = multiple
        self.enlarge = enlarge

    def transform(self, results: dict) -> dict:
        shape = results["ori_shape"] = results["img"].shape[:2]
        if self.enlarge or max(shape) > self.size:
            steps = (self._scaled(side, max(shape)) // self.multiple for side in shape)
            shape = tuple(max(step, 1) * self.multiple for step in steps)
        results.update(img_shape=shape, pad_shape=(self.size, self.size))
        results["img_padding_size"] = 0, self.size - shape[1], 0, self.size - shape[0]
        results["img"] = _pad(cv2.resize(results["img"], shape[::-1]), self.size, 0)
        if "gt_seg_map" in results:
            mask = cv2.resize(results["gt_seg_map"], shape[::-1], interpolation=cv2.INTER_NEAREST)
            results["gt_seg_map"] = _pad(mask, self.size, IGNORE)
        return results

    def _scaled(self, side: int, longer: int) -> int:
        return side * self.size // longer


@TRANSFORMS.register_module()
class Stretch(BaseTransform):
    """Resize to a square without aliasing. Adds ``ori_shape`` and ``img_shape``.

    Args:
        size: The side of the square.
        grey: Keep one channel.
    """

    deterministic = True

    def __init__(self, size: int, grey: bool = False):
        self.shape = size, size
        self.grey = grey

    def transform(self, results: dict) -> dict:
        image = results["img"]
        results.update(ori_shape=image.shape[:2], img_shape=self.shape, pad_shape=self.shape)
        if self.grey:
            image = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
        # One side may shrink while the other grows, and each way has its own filter.
        shrunk = np.minimum(image.shape[1::-1], self.shape).tolist()
        image = cv2.resize(image, shrunk, interpolation=cv2.INTER_AREA)
        results["img"] = np.atleast_3d(cv2.resize(image, self.shape, interpolation=cv2.INTER_CUBIC))
        if "gt_seg_map" in results:
            nearest = cv2.INTER_NEAREST_EXACT
            results["gt_seg_map"] = cv2.resize(
                results["gt_seg_map"], self.shape, None, 0, 0, nearest
            )
        return results


@TRANSFORMS.register_module()
class RandomWarp(BaseTransform):
    """Scale, rotation, flip and crop as one affine warp, then a blur.

    Args:
        size: The side of the crop. A smaller image is centred in it.
        scale: The range of the scale.
        fit: The scale is relative to the one that fits the longer side to ``size``.
        degrees: The largest rotation.
        rotate_prob: The chance of a rotation.
        flip_prob: The chance of a horizontal flip.
        blur_prob: The chance of a 5 x 5 Gaussian blur.
        shift: The crop may go this many pixels further each way.
        keep_object: Draw the crop again, up to 30 times, until it keeps this share of label 1.
        pad_value: In BGR. The default is ImageNet's mean colour. Labels are padded with 255.
    """

    def __init__(
        self,
        size: int,
        scale: tuple[float, float] = (1.0, 1.0),
        fit: bool = False,
        degrees: float = 10.0,
        rotate_prob: float = 0.5,
        flip_prob: float = 0.5,
        blur_prob: float = 0.5,
        shift: float = 0.0,
        keep_object: float = 0.0,
        pad_value: Sequence[float] = (103.53, 116.28, 123.675),
    ):
        self.size = size
        self.scale = scale
        self.fit = fit
        self.degrees = degrees
        self.probabilities = np.array([rotate_prob, flip_prob, blur_prob])
        self.shift = shift
        self.keep_object = keep_object
        self.pad_value = tuple(pad_value)

    def transform(self, results: dict) -> dict:
        image, labels = results["img"], results.get("gt_seg_map")
        sides = np.array(image.shape[1::-1])
        rotate, flip, blur = np.random.random(3) < self.probabilities
        scale = np.random.uniform(*self.scale) * (self.size / sides.max() if self.fit else 1)
        angle = np.random.uniform(-self.degrees, self.degrees) * rotate

        matrix = cv2.getRotationMatrix2D((0, 0), angle, scale)
        matrix[0] *= -1 if flip else 1
        matrix[:, 2] = (self.size - 1) / 2 - matrix[:, :2] @ (sides - 1) / 2
        slack = np.maximum(sides * scale - self.size, 0) / 2 + self.shift
        matrix[:, 2] += self._offset(matrix, slack, labels)

        shape = results["img_shape"] = self.size, self.size
        image = cv2.warpAffine(image, matrix, shape, borderValue=self.pad_value)
        results["img"] = np.atleast_3d(cv2.GaussianBlur(image, (5, 5), 0) if blur else image)
        if labels is not None:
            results["gt_seg_map"] = cv2.warpAffine(
                labels, matrix, shape, flags=cv2.INTER_NEAREST, borderValue=IGNORE
            )
        return results

    def _offset(
        self, matrix: np.ndarray, slack: np.ndarray, labels: np.ndarray | None
    ) -> np.ndarray:
        offset = (2 * np.random.random(2) - 1) * slack
        if not self.keep_object or labels is None:
            return offset
        # Every fourth row and column tells the share that a crop keeps well enough.
        rows, columns = np.nonzero(labels[::4, ::4] == 1)
        x, y = (4 * a * columns + 4 * b * rows + c - (self.size - 1) / 2 for a, b, c in matrix)
        for _ in range(30):
            inside = np.maximum(abs(x + offset[0]), abs(y + offset[1])) <= self.size / 2
            if np.count_nonzero(inside) >= self.keep_object * len(inside):
                break
            offset = (2 * np.random.random(2) - 1) * slack
        return offset
