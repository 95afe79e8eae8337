"""Bilinear resizing between feature maps, the network's input and the original image."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor


def resize(maps: Tensor, size: Sequence[int], align_corners: bool = True) -> Tensor:
    """Resize N x C x h x w to ``size`` (height, width)."""
    if tuple(maps.shape[-2:]) == tuple(size):
        return maps
    return F.interpolate(maps, tuple(size), mode="bilinear", align_corners=align_corners)


def restore(scores: Tensor, loaded: dict, align_corners: bool = True) -> Tensor:
    """Undo the test pipeline: an h x w map becomes one of the original image's size.

    ``loaded`` is the pipeline's output, with the sizes of the network's input (``pad_shape``),
    of its unpadded part (``img_shape``) and of the original image (``ori_shape``). If it has a
    ``canvas_shape``, the map is resized to that with its padding, and cropped afterwards.
    """
    height, width = loaded["img_shape"]
    padded = resize(scores[None, None].float(), loaded["pad_shape"], align_corners)
    if "canvas_shape" in loaded:
        # The shorter side goes first, so that a narrow image's whole canvas is never in memory.
        for axis in sorted((0, 1), key=loaded["ori_shape"].__getitem__):
            size = list(padded.shape[2:])
            size[axis] = loaded["canvas_shape"][axis]
            padded = resize(padded, size, align_corners).narrow(
                2 + axis, 0, loaded["ori_shape"][axis]
            )
        return padded[0, 0]
    return resize(padded[..., :height, :width], loaded["ori_shape"], align_corners)[0, 0]
