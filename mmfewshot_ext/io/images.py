"""Images from files, from PIL and from arrays, all as 8-bit BGR."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import cv2
import numpy as np
from PIL import Image, ImageOps

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.io.files import PathLike, reading

ImageLike = PathLike | Image.Image | np.ndarray

IMAGE_SUFFIXES = frozenset(
    {".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}
)
MAX_PIXELS = 150_000_000


def list_images(folder: PathLike) -> list[Path]:
    """The images directly in ``folder``, sorted, without hidden and stray files."""
    with os.scandir(folder) as entries:
        paths = [Path(e.path) for e in entries if not (e.name.startswith(".") or e.is_dir())]
    return sorted(path for path in paths if path.suffix.lower() in IMAGE_SUFFIXES)


def describe(source: object, otherwise: str = "the image") -> str:
    """What a message calls an input: its path, if it has one."""
    return str(source) if isinstance(source, str | os.PathLike) else otherwise


@contextlib.contextmanager
def open_image(
    source: PathLike | IO[bytes] | Image.Image, name: str, upright: bool = True
) -> Iterator[Image.Image]:
    """A PIL image within the pixel limit. One that the caller passes is left as it is."""
    too_large = f"{name} is larger than the limit of {MAX_PIXELS // 10**6} megapixels"
    with reading(name, "an image"), contextlib.ExitStack() as stack:
        try:
            given = isinstance(source, Image.Image)
            image = source if isinstance(source, Image.Image) else Image.open(source)
            if not given:
                stack.enter_context(image)
            if image.width * image.height > MAX_PIXELS:
                raise FewShotError(f"{too_large}: it is {image.width}x{image.height}")
            if upright:
                image = image.copy() if given else image
                ImageOps.exif_transpose(image, in_place=True)
            yield image
        except Image.DecompressionBombError as error:
            raise FewShotError(too_large) from error
        except Image.UnidentifiedImageError as error:
            raise ValueError("it is damaged, or in an unknown format") from error
        except (SyntaxError, EOFError) as error:  # how some of PIL's readers report damage
            raise ValueError(error) from error


def check_array(array: np.ndarray, name: str) -> np.ndarray:
    """An array of pixels as H x W x C."""
    pixels = np.atleast_3d(array)
    if array.ndim not in (2, 3) or pixels.shape[2] > 4 or not array.size:
        raise FewShotError(f"{name} has the shape {array.shape}, not H x W or H x W x 1-4")
    if pixels.shape[0] * pixels.shape[1] > MAX_PIXELS:
        raise FewShotError(f"{name} is larger than the limit of {MAX_PIXELS // 10**6} megapixels")
    if array.dtype.kind not in "biuf":
        raise FewShotError(f"{name} holds {array.dtype}, not numbers")
    return pixels


def whole_numbers(pixels: np.ndarray, name: str) -> np.ndarray:
    """Pixels as ``uint8`` or ``uint16``. Fractions of 1 go to the scale 0-255."""
    if pixels.dtype == np.uint8:
        return pixels
    low, high = float(pixels.min()), float(pixels.max())
    fractions = pixels.dtype.kind == "f" and bool((pixels % 1).any())
    if not (low >= 0 and high <= (1 if fractions else 65535)):
        raise FewShotError(
            f"{name} holds values from {low:g} to {high:g}, "
            "not fractions in 0-1 or whole numbers in 0-65535"
        )
    if fractions:
        return np.rint(pixels * 255).astype(np.uint8)
    return pixels.astype(np.uint8 if high < 256 else np.uint16)


def read_image(
    source: ImageLike | IO[bytes], upright: bool = True, name: str | None = None
) -> np.ndarray:
    """Decode to H x W x 3 BGR ``uint8``, with white behind what is transparent.

    Args:
        source: A file, a PIL image, or an array of grey, BGR or BGRA.
        upright: Apply the EXIF orientation.
        name: What errors call the image, if not its path.
    """
    name = name or describe(source)
    if isinstance(source, np.ndarray):
        return _from_array(source, name)
    with open_image(source, name, upright) as image:
        if image.mode.startswith(("I", "F")):
            return _from_array(np.asarray(image), name)
        if image.has_transparency_data:
            return _from_array(np.asarray(image.convert("RGBA"))[..., [2, 1, 0, 3]], name)
        rgb = image if image.mode == "RGB" else image.convert("RGB")
        return cv2.cvtColor(np.asarray(rgb), cv2.COLOR_RGB2BGR)


def _from_array(array: np.ndarray, name: str) -> np.ndarray:
    pixels = whole_numbers(check_array(array, name), name)
    channels = pixels.shape[2]
    if array.dtype.kind in "bf" and pixels.max() == 1:
        pixels = pixels * np.uint8(255)
    if pixels.dtype == np.uint16:
        # Microscopes and X-ray sensors store 12 bits in 16, whose top byte is almost black.
        twelve_bit = channels == 1 and pixels.max() < 4096
        pixels = (pixels >> (4 if twelve_bit else 8)).astype(np.uint8)
    colours = pixels[..., :3] if channels > 2 else pixels[..., :1].repeat(3, 2)
    if channels in (2, 4):
        ink = cv2.multiply(~colours, pixels[..., -1:].repeat(3, 2), scale=1 / 255)
        return cv2.bitwise_not(ink)
    return np.ascontiguousarray(colours)
