"""Images of every depth and number of bands, as the 8-bit BGR pictures that models take."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from mmfewshot_ext.errors import FewShotError

from .decoded import PixelSize, Stored, turn
from .decoding import Source, decode, describe
from .exposure import Look, to_8_bits

Bands = Sequence[int] | None


class Picture(NamedTuple):
    """An upright image as models take it, and what else its file says of it.

    Attributes:
        pixels: H x W x 3 BGR ``uint8``.
        missing: H x W, true where there is no measurement. It is ``None`` if there is none such.
        pixel_size: As the file states it, if it does.
        map_tags: The tags that place it on a map, if it is a GeoTIFF.
        values: H x W x C, all its bands but the alpha, with the numbers that its file stores.
            Those that stand for no data are masked.
        bands: The number of those.
    """

    pixels: np.ndarray
    missing: np.ndarray | None = None
    pixel_size: PixelSize | None = None
    map_tags: tuple = ()
    values: np.ndarray | None = None
    bands: int = 3

    def look(self, objects: np.ndarray, background: np.ndarray) -> Look:
        """Its levels and its noise, given where its objects and its background are."""
        known = np.ones(self.pixels.shape, bool)
        if self.missing is not None:
            known[self.missing] = False
        ground, marked = (
            cv2.mean(self.pixels, each.view(np.uint8)) for each in (background, objects)
        )
        return Look.of(self.pixels, known, has_dark_ground=sum(ground) <= sum(marked))


def read_image(
    source: Source, upright: bool = True, name: str | None = None, bands: Bands = None
) -> np.ndarray:
    """Decode one image to H x W x 3 BGR ``uint8``, black where it has no measurement.

    Args:
        source: A file, a PIL image, or an array of grey, BGR or BGRA pixels.
        upright: Turn the image as its EXIF orientation asks.
        name: What errors call the image, if not its path.
        bands: See :func:`to_picture`.
    """
    name = name or describe(source)
    stored = decode(source, name)
    picture = to_picture(stored if upright else stored._replace(orientation=1), name, bands)
    if picture.missing is not None:
        picture.pixels[picture.missing] = 0
    return picture.pixels


def check_bands(bands: Bands) -> tuple[int, ...] | None:
    """The ``bands`` option as a tuple, or an error if it cannot be meant."""
    if bands is None:
        return None
    picked = tuple(np.atleast_1d(bands).tolist())
    if not (0 < len(picked) < 4 and all(type(b) is int and b > 0 for b in picked)):
        raise FewShotError(f"--bands takes one to three band numbers from 1, not {list(picked)}")
    return picked


def to_picture(
    stored: Stored, name: str, bands: Bands = None, examples: Look | None = None
) -> Picture:
    """Stored pixels as a picture.

    8-bit values stay as they are, and all others go through :func:`to_8_bits`. White shows through
    what is transparent, unless that is everything. Pixels with no measurement get the picture's
    middle colour, so that they resemble nothing that stands out in it.

    Args:
        stored: The decoded image.
        name: What errors call it.
        bands: The bands to show as red, green and blue, or one band to show as grey. They count
            from 1. An ordinary grey or RGB picture that lacks one of them is read as it is.
        examples: How the examples look, for an image of more than 8 bits to be shown like them.
    """
    pixels, alpha = stored.pixels, stored.alpha
    if pixels.dtype.kind not in "biuf":
        raise FewShotError(f"{name} holds {pixels.dtype}, not real numbers")
    if stored.palette is not None:
        pixels, alpha = stored.palette[pixels[..., 0]], True
    elif pixels.dtype == bool:
        pixels = pixels * np.uint8(255)
    colours, opacity = _pick_bands(pixels, alpha, stored.channels, bands, name)
    missing = _find_missing(stored, stored.pixels if stored.palette is not None else colours)
    if missing is not None and missing.all():
        raise FewShotError(f"{name} holds no data: every value is NaN or is marked as missing")
    if opacity is not None and (not opacity.any() or opacity.min() == 255):
        opacity = None
    if colours.dtype != np.uint8:
        # A deep alpha band has no known scale, so it only tells what is hidden from what is not.
        opacity = None if opacity is None else np.where(opacity > 0, np.uint8(255), np.uint8(0))
        known = np.isfinite(colours) & (colours != stored.no_data)
        for is_shown in opacity, None if missing is None else ~missing:
            if is_shown is not None:
                known &= is_shown[..., None] > 0
        if examples and stored.white_is_zero:
            examples = examples.inverted()
        colours = to_8_bits(colours, known, examples)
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
    size = stored.pixel_size
    if size and stored.orientation in (5, 6, 7, 8):
        size = size._replace(width=size.height, height=size.width)
    if missing is not None:
        picture[missing] = np.median(picture[~missing], axis=0)
        missing = turn(missing, stored.orientation)
    values = turn(pixels[..., :-1] if alpha else pixels, stored.orientation)
    if values.dtype != np.uint8 and (stored.no_data is not None or values.dtype.kind == "f"):
        values = np.ma.masked_array(values, ~np.isfinite(values) | (values == stored.no_data))
    upright = turn(picture, stored.orientation)
    return Picture(upright, missing, size, stored.map_tags, values, values.shape[2])


def _find_missing(stored: Stored, shown: np.ndarray) -> np.ndarray | None:
    """Where the file says that there is no measurement, if it says so of any pixel."""
    marks = []
    if shown.dtype.kind == "f":
        marks.append(~np.isfinite(shown).all(2))
    if stored.no_data is not None:
        marks.append((shown == stored.no_data).all(2))
    if stored.valid is not None:
        marks.append(~stored.valid)
    if stored.map_tags and stored.alpha and stored.pixels[..., -1].any():
        marks.append(stored.pixels[..., -1] == 0)
    return np.logical_or.reduce(marks) if any(mark.any() for mark in marks) else None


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
