"""Knowing an example when it turns up among the queries, even as a copy with another name."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from mmfewshot_ext.io.checksums import checksum, file_checksum


def stamp(image: object) -> str:
    """The size and the checksum of a file, or of the pixels of an array or a PIL image."""
    if isinstance(image, Path):
        return f"{_size(image)} {file_checksum(image)}"
    return f"{_size(image)} {checksum(np.asarray(image).tobytes())}"


def _size(image: Any) -> str:
    return str(image.stat().st_size) if isinstance(image, Path) else f"{np.size(image)}px"


class KnownImages:
    """Tells with ``in`` whether an image has one of some stamps. Most files need not be read."""

    def __init__(self, stamps: Iterable[str]):
        self._stamps = set(stamps)
        self._sizes = {each.split()[0] for each in self._stamps}

    def __contains__(self, image: object) -> bool:
        if image is None or (isinstance(image, Path) and not image.is_file()):
            return False
        return _size(image) in self._sizes and stamp(image) in self._stamps
