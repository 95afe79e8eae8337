"""The measures of label maps, remembered from one call of an inferencer to the next."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mmfewshot_ext.io.checksums import file_checksum

from .measures import Ruler
from .result import read_labels

MOST_ROWS = 20_000
"""The most objects that are remembered, at about a kilobyte each. Others are measured again."""


class Measured:
    """Each call writes a folder's tables anew. With this, it measures only the new label maps."""

    def __init__(self) -> None:
        self._rows: dict[tuple[str, str], list[dict[str, Any]]] = {}
        self._room = MOST_ROWS

    def rows(self, path: Path, ruler: Ruler) -> Iterator[dict[str, Any]]:
        """The row of each object in a label map's file."""
        key = file_checksum(path), repr(ruler)
        if key in self._rows:
            yield from self._rows[key]
            return
        rows: list[dict[str, Any]] = []
        for _, row in ruler.objects(read_labels(path)):
            if len(rows) < self._room:
                rows.append(row)
            yield row
        if len(rows) < self._room:
            self._rows[key], self._room = rows, self._room - len(rows) - 1
