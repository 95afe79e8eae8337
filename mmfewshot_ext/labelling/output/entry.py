"""What the record of an output says of one result."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple


class Entry(NamedTuple):
    """The finished result of one image.

    Attributes:
        slot: The name that the results of its input go by.
        page: Its page or frame, if the input has several.
        source: Which input it came from.
        stamp: The state of that input at the time.
        files: The files that hold the result.
        row: Its row in the list of results, which has an ``error`` if it could not be read.
        extra: Whatever else is needed to give the result again without the model.
        folder: The folder of queries that its input was found in, if any.
        is_listed: It counts in the list and the totals. If not, only its files are kept.
    """

    slot: str
    page: int | None
    source: str
    stamp: str
    files: list[str]
    row: dict[str, Any]
    extra: Any = None
    folder: str | None = None
    is_listed: bool = True

    @property
    def failed(self) -> bool:
        return "error" in self.row

    @property
    def is_from_a_file(self) -> bool:
        """Whether its input was a file, and not an array or a PIL image."""
        return self.source != self.stamp

    def came_from(self, folders: Collection[Path], output: Path) -> bool:
        """Whether its input was under one of these real folders. ``output`` holds the record."""
        names = filter(None, [self.source, self.folder] if self.is_from_a_file else [])
        paths = (Path(os.path.normpath(output / name)) for name in names)
        return any(above in folders for path in paths for above in (path, *path.parents))
