"""Stretching to a square exactly as HSNet's code does, and PATNet's after it."""

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image


def square_image(image: np.ndarray, size: int) -> np.ndarray:
    """An H x W x 3 ``uint8`` image, by Pillow's bilinear filter."""
    return np.array(Image.fromarray(image).resize((size, size), Image.Resampling.BILINEAR))


def square_mask(mask: np.ndarray, size: int) -> np.ndarray:
    """An H x W ``uint8`` mask, by PyTorch's ``nearest``."""
    values = torch.tensor(np.ascontiguousarray(mask))
    return F.interpolate(values[None, None], (size, size))[0, 0].numpy()
