"""Which image is which. An image is known by its content, whatever its name, place or time."""

import contextlib
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.io.checksums import checksum, file_checksum
from mmfewshot_ext.io.images.decoded import Stored, turn
from mmfewshot_ext.io.images.decoding import ImageLike, decode


def pixel_checksum(stored: Stored) -> str:
    """A checksum that is the same for a file, a PIL image and an array of the same pixels."""
    pixels = stored.pixels
    if stored.palette is not None:
        pixels = stored.palette[pixels[..., 0], :3]
    height, width = pixels.shape[:2]
    in_bgr_order = turn(pixels[..., ::-1], stored.orientation)
    return f"{height}x{width}px {checksum(in_bgr_order.view(np.uint8).tobytes())}"


def content_of(source: ImageLike) -> str | None:
    """The checksum of a file's bytes, or of an image in memory. ``None`` if it cannot be read."""
    with contextlib.suppress(OSError, FewShotError):
        if isinstance(source, Path):
            return file_checksum(source)
        return pixel_checksum(decode(source, "the image"))
    return None


def stamps_of(sources: Sequence[ImageLike], checksums: Sequence[str]) -> frozenset[str]:
    """What a support keeps of its examples, given the :func:`pixel_checksum` of each."""
    stamps = set(map(file_checksum, {source for source in sources if isinstance(source, Path)}))
    for source, pixels in zip(sources, checksums, strict=True):
        # Only an image that has no file keeps its size, by which KnownImages knows that.
        stamps.add(pixels.split()[-1] if isinstance(source, Path) else pixels)
    return frozenset(stamps)


class KnownImages:
    """Recognises the examples among the queries, given their :func:`stamps_of`."""

    def __init__(self, stamps: Collection[str]):
        self._checksums = {stamp.split()[-1] for stamp in stamps}
        self._some_had_no_file = any("px " in stamp for stamp in stamps)

    def has(self, content: str | None, source: ImageLike | None = None) -> bool:
        """Whether the image with this :func:`content_of` is one of them."""
        if content and content.split()[-1] in self._checksums:
            return True
        if self._some_had_no_file and isinstance(source, Path):  # only its pixels can tell
            with contextlib.suppress(FewShotError):
                return self.has(pixel_checksum(decode(source, "the image")))
        return False
