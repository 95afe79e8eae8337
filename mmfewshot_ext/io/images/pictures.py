"""Images of every depth and number of bands, as the 8-bit BGR pictures that models take."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from mmfewshot_ext.errors import FewShotError

from .decoding import Source, decode, describe
from .stored import Stored, turn

Bands = Sequence[int] | None

CLIPPED = 0.001
"""The share of a deep image's values that lies beyond black, and again beyond white."""

_BLOCK = 2_000_000  # pixels that are looked at, or converted, at a time


def read_image(
    source: Source, upright: bool = True, name: str | None = None, bands: Bands = None
) -> np.ndarray:
    """Decode one image to H x W x 3 BGR ``uint8``.

    Args:
        source: A file, a PIL image, or an array of grey, BGR or BGRA pixels.
        upright: Turn the image as its EXIF orientation asks.
        name: What errors call the image, if not its path.
        bands: See :func:`to_picture`.
    """
    name = name or describe(source)
    stored = decode(source, name)
    return to_picture(stored if upright else stored._replace(orientation=1), name, bands)


def check_bands(bands: Bands) -> tuple[int, ...] | None:
    """The ``bands`` option as a tuple, or an error if it cannot be meant."""
    if bands is None:
        return None
    picked = tuple(np.atleast_1d(bands).tolist())
    if not (0 < len(picked) < 4 and all(type(b) is int and b > 0 for b in picked)):
        raise FewShotError(f"--bands takes one to three band numbers from 1, not {list(picked)}")
    return picked


def to_picture(stored: Stored, name: str, bands: Bands = None) -> np.ndarray:
    """Stored pixels as an upright H x W x 3 BGR ``uint8`` picture.

    8-bit values stay as they are, and all others are stretched by :func:`stretch`. White shows
    through what is transparent, unless that is everything.

    Args:
        stored: The decoded image.
        name: What errors call it.
        bands: The bands to show as red, green and blue, or one band to show as grey. They count
            from 1. An ordinary grey or RGB picture that lacks one of them is read as it is.
    """
    pixels, alpha = stored.pixels, stored.alpha
    if pixels.dtype.kind not in "biuf":
        raise FewShotError(f"{name} holds {pixels.dtype}, not real numbers")
    if stored.palette is not None:
        pixels, alpha = stored.palette[pixels[..., 0]], True
    elif pixels.dtype == bool:
        pixels = pixels * np.uint8(255)
    colours, opacity = _pick_bands(pixels, alpha, stored.channels, bands, name)
    if opacity is not None and (not opacity.any() or opacity.min() == 255):
        opacity = None
    if colours.dtype != np.uint8:
        # A deep alpha band has no known scale, so it only tells what is hidden from what is not.
        opacity = None if opacity is None else (opacity > 0) * np.uint8(255)
        colours = stretch(colours, name, stored.no_data, opacity)
    if stored.white_is_zero:
        colours = ~colours
    if colours.shape[2] == 2:
        colours = np.dstack([colours, np.zeros_like(colours[..., 0])])
    picture: np.ndarray = cv2.cvtColor(
        colours, cv2.COLOR_RGB2BGR if colours.shape[2] > 1 else cv2.COLOR_GRAY2BGR
    )
    if opacity is not None:
        ink = cv2.multiply(~picture, cv2.cvtColor(opacity, cv2.COLOR_GRAY2BGR), scale=1 / 255)
        picture = cv2.bitwise_not(ink)
    return turn(picture, stored.orientation)


def _pick_bands(
    pixels: np.ndarray, alpha: bool, channels: bool, bands: Bands, name: str
) -> tuple[np.ndarray, np.ndarray | None]:
    """The one to three bands that are shown, and the opacity if there is one."""
    count = pixels.shape[2]
    if bands and max(bands) <= count:
        return pixels[..., [band - 1 for band in bands]], None
    if bands and not (pixels.dtype == np.uint8 and count - alpha in (1, 3)):
        raise FewShotError(f"--bands asks for band {max(bands)}, but {name} has only {count}")
    if count > (3 if channels else 4):  # no channel of a microscope is less wanted than the others
        raise FewShotError(
            f"{name} has {count} bands of {pixels.shape[1]}x{pixels.shape[0]} pixels: pick one or "
            "three of them, as in --bands 4 3 2"
        )
    return (pixels[..., :-1], pixels[..., -1]) if alpha else (pixels[..., :3], None)


def stretch(
    pixels: np.ndarray, name: str, no_data: float | None = None, opacity: np.ndarray | None = None
) -> np.ndarray:
    """Map the range of an H x W x C image's values linearly onto 0 to 255.

    The range leaves out the lowest and the highest ``CLIPPED`` of the values, so the result does
    not depend on the bit depth, the gain, the offset or a hot pixel. All bands share one range,
    which keeps their colours. NaN and ``no_data`` have no part in the range, and become black.
    """
    known = np.isfinite(pixels)
    if no_data is not None:
        known &= pixels != no_data
    if opacity is not None:
        known &= opacity[..., None] > 0
    step = math.ceil(math.sqrt(np.count_nonzero(known) / pixels.shape[2] / _BLOCK)) or 1
    sample = pixels[::step, ::step][known[::step, ::step]]
    if not sample.size:
        raise FewShotError(f"{name} holds no data: every value is NaN or is marked as missing")
    # Even a small image leaves out one whole pixel at each end.
    skipped = min(max(int(sample.size * CLIPPED), pixels.shape[2]), (sample.size - 1) // 4)
    ranks = [skipped, sample.size - 1 - skipped]
    low, high = np.partition(sample, ranks)[ranks].tolist()
    picture, rows = np.zeros(pixels.shape, np.uint8), max(_BLOCK // pixels.shape[1], 1)
    for top in range(0, len(pixels), rows):
        block = slice(top, top + rows)
        offsets = pixels[block].astype(np.float64) - (low + high) / 2
        # As the range shrinks to nothing, the line becomes a step with grey in its middle.
        shares = (offsets / (high - low)).clip(-0.5, 0.5) if high > low else np.sign(offsets) / 2
        np.copyto(picture[block], shares * 255 + 128, "unsafe", known[block])
    return picture
