"""Exporting a folder's results one by one, each with an image file that the tools can open."""

import contextlib
import errno
import functools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePath, PurePosixPath
from typing import Any

import cv2
import numpy as np
from PIL import Image

from mmfewshot_ext.io.formats import suffix
from mmfewshot_ext.io.inputs import LeftOut, comparable
from mmfewshot_ext.labelling.output.journal import Journal
from mmfewshot_ext.labelling.output.names import stem_of
from mmfewshot_ext.labelling.output.saved_result import SavedResult
from mmfewshot_ext.labelling.queries import Queries, Query
from mmfewshot_ext.labelling.support import Support
from mmfewshot_ext.structures.objects import MaskObject

from .formats import COMMON_SUFFIXES, PICTURE, Exported, Exporter
from .outlines import Outline


class Exports:
    """An ordinary image stays where it is. Any other is written as the model saw it, as a PNG.

    Args:
        journal: The folder's results, which are added in their order.
        exporters: The formats to write.
        support: The run's examples.
        left_out: Receives the results that an export lacks, wholly or in part.
        stack: Completes the exports when it closes.
    """

    def __init__(
        self,
        journal: Journal,
        exporters: Sequence[type[Exporter]],
        support: Support,
        left_out: LeftOut,
        stack: contextlib.ExitStack,
    ):
        self._journal, self._left_out, self._look = journal, left_out, support.look
        self._exporters = [exporter(journal.files, support.classes) for exporter in exporters]
        for exporter in self._exporters:
            stack.enter_context(exporter.writing())
        whole_files = (result for result in journal.results() if exporters and not result.page)
        self._uses = Counter(comparable(_place(result)) for result in whole_files)
        self._open_name: str | None = None
        self._pages: Iterator[Query] = iter(())

    def add(
        self, result: SavedResult, objects: Iterable[tuple[MaskObject, dict[str, Any]]]
    ) -> Iterator[dict[str, Any]]:
        """Pass on the row of each of a result's objects, and then export them."""
        outlines, stem = [], stem_of(result.name, result.page)
        for each, row in objects:
            outlines.append(Outline(each))
            yield row
        picture = functools.cache(lambda: self._picture(result, stem))
        name = _place(result)
        if result.page or not result.path:
            name = f"{stem}.png"
            picture()
        elif self._uses[comparable(name)] > 1:
            name = PurePath(result.file).as_posix()
        size = result.values["height"], result.values["width"]
        for exporter in self._exporters:
            try:
                exporter.add(Exported(stem, name, size, outlines, picture))
            except OSError as error:
                if error.errno != errno.ENAMETOOLONG:
                    raise
                self._left_out.add("its name is too long for an export", result.title)

    def notes(self) -> list[str]:
        """Sentences on what a user must know to open the exports."""
        return [note for exporter in self._exporters for note in exporter.notes()]

    def _picture(self, result: SavedResult, stem: str) -> Path:
        source, files = self._journal.source(result), self._journal.files
        if isinstance(source, Path) and result.page is None and _is_ordinary(source):
            return source
        name, image = PICTURE.format(stem), self._read(result, source)
        if image is None:
            self._left_out.add("the exports lack its image, which has changed or gone", stem)
        else:
            files.write({name: cv2.imencode(".png", image)[1].tobytes()})
        return files.folder / name

    def _read(self, result: SavedResult, source: Any) -> np.ndarray | None:
        if result.name != self._open_name:  # one pass over a video gives all of its frames
            inputs = [] if source is None else [source]
            self._open_name, run = result.name, self._journal.queries
            self._pages = Queries(inputs, run.bands, slices=run.slices).read(self._look)
        picture = next((page.picture for page in self._pages if page.page == result.page), None)
        return picture.pixels if picture else None


def _place(result: SavedResult) -> str:
    """A file's path under its folder of queries."""
    return str(PurePosixPath(result.name).parent / PurePath(result.file).name)


def _is_ordinary(path: Path) -> bool:
    """Whether it is a common file of 8 bits. Tools show an image of more bits as white."""
    if suffix(path) in COMMON_SUFFIXES:
        with contextlib.suppress(OSError), Image.open(path) as image:
            return not image.mode.startswith(("I", "F"))
    return False
