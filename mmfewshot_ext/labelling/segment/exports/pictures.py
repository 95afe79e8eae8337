"""The image file that each exported result refers to."""

import functools
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path, PurePath, PurePosixPath

import cv2
import numpy as np
from PIL import Image

from mmfewshot_ext.io.formats import suffix
from mmfewshot_ext.io.images import Bands
from mmfewshot_ext.io.inputs import LeftOut, fold
from mmfewshot_ext.labelling.output.entry import Entry
from mmfewshot_ext.labelling.output.results import Results
from mmfewshot_ext.labelling.queries import Queries, Query

from .formats import COMMON_SUFFIXES, PICTURE


class ExportImages:
    """An ordinary image stays where it is. Any other is written as the model saw it, as a PNG.

    Args:
        results: The results of a folder, which are asked for in their order.
        bands: The bands that the queries were read with.
        left_out: Receives the images of earlier runs that are no longer to be had.
    """

    def __init__(self, results: Results, bands: Bands, left_out: LeftOut):
        self._results, self._bands, self._left_out = results, bands, left_out
        whole_files = (entry for entry in results.entries() if entry.page is None)
        self._uses = Counter(fold(_place(entry)) for entry in whole_files)
        self.close()

    def close(self) -> None:
        """Let go of the stack or video that is being read."""
        self._slot: str | None = None
        self._pages: Iterator[Query] = iter(())

    def of(self, entry: Entry, stem: str) -> tuple[str, Callable[[], Path]]:
        """A result's ``name`` and ``picture``, as :class:`Exported` describes them."""
        picture = functools.cache(lambda: self._picture(entry, stem))
        if entry.page or not entry.is_from_a_file:
            picture()
            return f"{stem}.png", picture
        place = _place(entry)
        is_unique = self._uses[fold(place)] == 1
        return place if is_unique else PurePath(entry.row["file"]).as_posix(), picture

    def _picture(self, entry: Entry, stem: str) -> Path:
        source, record = self._results.source(entry), self._results.record
        if isinstance(source, Path) and entry.page is None and _is_ordinary(source):
            return source
        name, image = PICTURE.format(stem), self._read(entry)
        if image is None:
            self._left_out.add("the exports lack its image, which has changed or gone", stem)
        else:
            record.write({name: cv2.imencode(".png", image)[1].tobytes()})
        return record.folder / name

    def _read(self, entry: Entry) -> np.ndarray | None:
        if entry.slot != self._slot:  # one pass over a video gives all of its frames
            source = self._results.source(entry)
            self._slot = entry.slot
            self._pages = iter(() if source is None else Queries([source], self._bands))
        return next((page.image for page in self._pages if page.page == entry.page), None)


def _place(entry: Entry) -> str:
    """A file's path under its folder of queries."""
    return str(PurePosixPath(entry.slot).parent / PurePath(entry.row["file"]).name)


def _is_ordinary(path: Path) -> bool:
    if suffix(path) not in COMMON_SUFFIXES:
        return False
    with Image.open(path) as image:
        return not image.mode.startswith(("I", "F"))  # more than 8 bits, which tools show as white
