"""The measures of label maps, remembered from one call of an inferencer to the next."""

from collections.abc import Hashable
from typing import Any

MOST_ROWS = 20_000
"""The most objects that are remembered, at about a kilobyte each. Others are measured again."""


class Measured:
    """Each call writes a folder's tables anew. With this, it measures only the new label maps."""

    def __init__(self) -> None:
        self.rows: dict[Hashable, list[dict[str, Any]]] = {}
        self._room = MOST_ROWS

    def remember(self, key: Hashable, rows: list[dict[str, Any]]) -> None:
        """Keep the rows of a label map's objects, if there is room."""
        if key not in self.rows and len(rows) < self._room:
            self.rows[key], self._room = rows, self._room - len(rows) - 1
