"""The measures of label maps, remembered from one call of an inferencer to the next."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from mmfewshot_ext.io.checksums import file_checksum
from mmfewshot_ext.io.images.decoding import decode

from .measures import Ruler

MOST_ROWS = 20_000
"""The most objects that are remembered, at about a kilobyte each. Others are measured again."""


def read_labels(path: Path) -> np.ndarray:
    """A label map that was written as a result."""
    return decode(path, str(path)).pixels[..., 0].copy()


class Measured:
    """Each call writes a folder's tables anew. With this, it measures only the new label maps."""

    def __init__(self) -> None:
        self._ruler: Ruler | None = None
        self._rows: dict[str, list[dict[str, Any]]] = {}
        self._room = MOST_ROWS

    def rows(self, path: Path, ruler: Ruler) -> Iterator[dict[str, Any]]:
        """The row of each object in a label map's file."""
        if ruler != self._ruler:
            self._ruler, self._rows, self._room = ruler, {}, MOST_ROWS
        checksum = file_checksum(path)
        if checksum in self._rows:
            yield from self._rows[checksum]
            return
        rows: list[dict[str, Any]] = []
        for _, row in ruler.objects(read_labels(path)):
            rows += [row] * (len(rows) < self._room)
            yield row
        if len(rows) < self._room:
            self._rows[checksum], self._room = rows, self._room - len(rows) - 1
