"""Pixels as a file stores them, before they are taken for a picture or for a mask."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from mmfewshot_ext.errors import FewShotError

MAX_PIXELS = 150_000_000
"""The most pixels in one image, page or frame."""
MAX_BYTES = 2 * 10**9
"""The most memory that one page of a TIFF file may take, with all its bands."""


class PixelSize(NamedTuple):
    """A pixel's ``width`` and ``height`` in a ``unit``, or else ``why_in_pixels``."""

    width: float = 1
    height: float = 1
    unit: str = "px"
    why_in_pixels: str | None = None


class Stored(NamedTuple):
    """One decoded image, page or frame.

    Attributes:
        pixels: H x W x C, in the file's own number type. Colours are in RGB order.
        alpha: The last band is opacity.
        palette: N x 4 RGBA colours, if the pixels are indices into them.
        orientation: The EXIF orientation, from 1 to 8. The pixels have not been turned.
        lossy: The file is a JPEG, so its values are not exactly those that were saved.
        white_is_zero: The file asks for low values to be shown bright.
        no_data: The value that, as the file states, marks a pixel without a measurement.
        channels: Each band is a separate plane, as a microscope's channels are.
        valid: H x W, false where the file's mask page says that there is no measurement.
        pixel_size: As the file states it, if it does.
        map_tags: The TIFF tags that place it on a map, as tifffile writes them.
    """

    pixels: np.ndarray
    alpha: bool = False
    palette: np.ndarray | None = None
    orientation: int = 1
    lossy: bool = False
    white_is_zero: bool = False
    no_data: float | None = None
    channels: bool = False
    valid: np.ndarray | None = None
    pixel_size: PixelSize | None = None
    map_tags: tuple = ()


class Pages(NamedTuple):
    """The images in an open file.

    Attributes:
        number: How many there are. For a video, this is what its header says.
        read: Decodes one by its index. A video is read forwards, and gives ``None`` at its end.
        is_map: The file is a GeoTIFF.
        is_measured: It is one, or it may state a pixel's size in another way.
        has_colour_planes: Its three or four planes are read as colours, but may be slices.
    """

    number: int
    read: Callable[[int], Stored | None]
    is_map: bool = False
    is_measured: bool = False
    has_colour_planes: bool = False


def check_size(name: str, height: int, width: int) -> None:
    """Refuse an image that is past the pixel limit. Call this before decoding it."""
    if height * width > MAX_PIXELS:
        raise FewShotError(f"{too_large(name)}: it is {width}x{height}")


def too_large(name: str) -> str:
    return f"{name} is larger than the limit of {MAX_PIXELS // 10**6} megapixels"


def turn(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Turn and mirror stored pixels as an EXIF orientation asks, so that they are upright."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    return np.ascontiguousarray(pixels)
