"""Decoding images, stacks and videos, and showing their values as 8-bit pictures."""

from .pictures import Bands, check_bands, read_image, to_picture

__all__ = ["Bands", "check_bands", "read_image", "to_picture"]
