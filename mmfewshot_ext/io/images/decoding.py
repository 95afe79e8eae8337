"""Opening a file with the library that reads its kind: Pillow, tifffile, or OpenCV for video."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import cv2
import numpy as np
import pillow_heif
from PIL import ExifTags, Image, features

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.io.files import PathLike
from mmfewshot_ext.io.formats import IMAGE_SUFFIXES, VIDEO_SUFFIXES, other_format, suffix

from .decoded import Pages, Stored, check_size, too_large
from .video import video_pages

pillow_heif.register_heif_opener()

ImageLike = PathLike | Image.Image | np.ndarray

_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_INVERTING = np.array([(level, level, level, 255) for level in range(255, -1, -1)], np.uint8)
_JPEG_FORMATS = ("JPEG", "MPO")  # the further pictures of an MPO are a phone's depth or gain maps


class Page(NamedTuple):
    """One page of a stack, or one frame of a video. ``number`` counts from 1.

    With ``slices``, the planes that would be the colours or channels of one page are pages.
    """

    path: Path
    number: int
    slices: bool = False

    def __str__(self) -> str:
        return f"{self.path}, page {self.number}"


Source = ImageLike | Page | IO[bytes]


def describe(source: object, otherwise: str = "the image") -> str:
    """What a message calls an input: its path, if it has one."""
    return str(source) if isinstance(source, str | os.PathLike | Page) else otherwise


def decode(source: Source, name: str) -> Stored:
    """Decode one page, or a source that holds only one image."""
    file, number, slices = source if isinstance(source, Page) else (source, None, False)
    with open_pages(file, name, slices) as pages:
        if number is None and pages.number > 1:
            raise FewShotError(f"{name} holds {pages.number} pages, where one image is needed")
        stored = pages.read((number or 1) - 1)
    if stored is None:
        raise FewShotError(f"{name} lies past the end of the video")
    return stored


def count_pages(path: Path, slices: bool = False) -> int:
    """The number of pages or frames that a file says it holds."""
    with open_pages(path, str(path), slices) as pages:
        return pages.number


@contextlib.contextmanager
def open_pages(source: ImageLike | IO[bytes], name: str, slices: bool = False) -> Iterator[Pages]:
    """Open an image, a stack or a video. Nothing is decoded until a page is read.

    Args:
        source: A file, a PIL image, or an array of grey, BGR or BGRA pixels.
        name: What errors call it.
        slices: See :class:`Page`.
    """
    with contextlib.ExitStack() as stack:
        with _decoding(name):
            pages = _open(source, name, slices, stack)

        def read(index: int) -> Stored | None:
            with _decoding(name):
                return _without_inverting_palette(pages.read(index))

        yield pages._replace(read=read)


def _without_inverting_palette(stored: Stored | None) -> Stored | None:
    """ImageJ saves "white is zero" as a palette that runs from white down to black."""
    if stored and stored.palette is not None and np.array_equal(stored.palette, _INVERTING):
        return stored._replace(palette=None, white_is_zero=True)
    return stored


@contextlib.contextmanager
def _decoding(name: str) -> Iterator[None]:
    """Turn a decoder's failure into one line. Each decoder has exception types of its own."""
    try:
        yield
    except (FewShotError, MemoryError):
        raise
    except Image.DecompressionBombError as error:
        raise FewShotError(too_large(name)) from error
    except Exception as error:
        cause = " ".join(str(getattr(error, "strerror", None) or error).split())
        if isinstance(error, FileNotFoundError):
            raise FewShotError(f"{name} does not exist") from error
        if isinstance(error, Image.UnidentifiedImageError):
            cause = "it is damaged, or in an unknown format"
        kind = "a video" if suffix(Path(name)) in VIDEO_SUFFIXES else "an image"
        raise FewShotError(f"Cannot read {name} as {kind}: {cause}") from error


def _open(source: Any, name: str, slices: bool, stack: contextlib.ExitStack) -> Pages:
    if isinstance(source, np.ndarray):
        return Pages(1, lambda _: _from_array(source, name))
    if isinstance(source, Image.Image):
        return Pages(1, lambda _: _from_pillow(source, name))
    file = source
    if isinstance(source, str | os.PathLike):
        path = source if isinstance(source, Path) else Path(source)  # remaking one is slow
        file, ending = stack.enter_context(path.open("rb")), suffix(path)
        if ending in VIDEO_SUFFIXES:
            return video_pages(path, name, stack)
        if ending not in IMAGE_SUFFIXES and (problem := other_format(path)):
            raise FewShotError(f"{problem}: save it as TIFF or PNG")
        if ending == ".avif" and not features.check("avif"):
            raise ValueError("this build of Pillow has no AVIF decoder, though the one on PyPI has")
    start = file.read(4)
    file.seek(0)
    if start in _TIFF_STARTS:
        from .tiff import tiff_pages  # slow to import, and seldom needed

        return tiff_pages(file, name, slices, stack)
    image = stack.enter_context(Image.open(file))
    check_size(name, image.height, image.width)
    if _has_deep_colour(image):
        return Pages(1, lambda _: _deep_colour(file, image, name))
    number = 1 if image.format in _JPEG_FORMATS else getattr(image, "n_frames", 1)

    def read(index: int) -> Stored:
        if number > 1:
            image.seek(index)
        return _from_pillow(image, name)

    return Pages(number, read)


def _from_array(array: np.ndarray, name: str) -> Stored:
    pixels = np.atleast_3d(array)
    if array.ndim not in (2, 3) or not array.size:
        raise FewShotError(f"{name} has the shape {array.shape}, not H x W or H x W x bands")
    if array.dtype.kind not in "biuf":
        raise FewShotError(f"{name} holds {array.dtype}, not numbers")
    check_size(name, *pixels.shape[:2])
    if pixels.shape[2] == 3:
        return Stored(pixels[..., ::-1])
    if pixels.shape[2] == 4:
        return Stored(pixels[..., [2, 1, 0, 3]], alpha=True)
    return Stored(pixels, alpha=pixels.shape[2] == 2)


def _from_pillow(image: Image.Image, name: str) -> Stored:
    check_size(name, image.height, image.width)
    image.load()
    orientation, lossy, palette = _orientation(image), image.format in _JPEG_FORMATS, None
    if image.mode == "P":
        strip = image.crop((0, 0, 256, 1))  # a copy that keeps the palette and its transparency
        strip.frombytes(bytes(range(256)))
        palette = np.asarray(strip.convert("RGBA"))[0]
    elif image.mode not in ("LA", "RGBA", "F") and not image.mode.startswith("I"):
        if image.has_transparency_data:
            image = image.convert("RGBA")
        elif image.mode not in ("L", "RGB"):
            image = image.convert("L" if image.mode == "1" else "RGB")
    pixels = np.atleast_3d(np.asarray(image))
    return Stored(pixels, image.mode in ("LA", "RGBA"), palette, orientation, lossy)


def _orientation(image: Image.Image) -> int:
    return image.getexif().get(ExifTags.Base.Orientation, 1)


def _has_deep_colour(image: Any) -> bool:
    """Whether this is a colour file of more than 8 bits, which Pillow would cut down to 8."""
    if image.format not in ("PNG", "PPM") or image.mode not in ("RGB", "RGBA"):
        return False
    layout = image.tile[0].args  # a raw mode, or for PPM a raw mode and the largest value
    return ";16" in layout if isinstance(layout, str) else layout[-1] > 255


def _deep_colour(file: IO[bytes], image: Image.Image, name: str) -> Stored:
    orientation = _orientation(image)
    file.seek(0)
    pixels = cv2.imdecode(np.frombuffer(file.read(), np.uint8), cv2.IMREAD_UNCHANGED)
    if pixels is None:
        raise ValueError("it is damaged")
    return _from_array(pixels, name)._replace(orientation=orientation)
