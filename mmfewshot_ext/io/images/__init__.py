"""Decoding images, stacks and videos, and showing their values as 8-bit pictures."""

from .decoded import PixelSize
from .exposure import Look
from .pictures import Bands, Picture, check_bands, read_image, to_picture

__all__ = ["Bands", "Look", "Picture", "PixelSize", "check_bands", "read_image", "to_picture"]
