"""Exporting a folder's results one by one, each with an image file that the tools can open."""

import contextlib
import errno
import functools
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePath, PurePosixPath

import cv2
from PIL import Image

from mmfewshot_ext.io.formats import suffix
from mmfewshot_ext.io.inputs import LeftOut, comparable
from mmfewshot_ext.labelling.output.journal import Journal
from mmfewshot_ext.labelling.output.names import stem_of
from mmfewshot_ext.labelling.output.saved_result import SavedResult
from mmfewshot_ext.labelling.segment.objects import regions
from mmfewshot_ext.labelling.segment.saved_images import SavedImages
from mmfewshot_ext.structures.objects import MaskObject

from .formats import COMMON_SUFFIXES, PICTURE, Exported, Exporter
from .outlines import Outline


class Exports:
    """An ordinary image stays where it is. Any other is written as the model saw it, as a PNG.

    Args:
        journal: The folder's results, which are added in their order.
        exporters: The formats to write.
        saved: Reads their images.
        classes: Each class's name, by its label.
        left_out: Receives the results that an export lacks, wholly or in part.
        stack: Completes the exports when it closes.
    """

    def __init__(
        self,
        journal: Journal,
        exporters: Sequence[type[Exporter]],
        saved: SavedImages,
        classes: Mapping[int, str],
        left_out: LeftOut,
        stack: contextlib.ExitStack,
    ):
        self._files, self._saved, self._left_out = journal.files, saved, left_out
        self._exporters = [exporter(journal.files, classes) for exporter in exporters]
        for exporter in self._exporters:
            stack.enter_context(exporter.writing())
        whole_files = (result for result in journal.results() if exporters and not result.page)
        self._uses = Counter(comparable(_place(result)) for result in whole_files)

    def add(self, result: SavedResult, objects: list[MaskObject]) -> None:
        """Export a result's objects."""
        outlines = [Outline(piece) for each in objects for piece in regions(each)]
        stem = stem_of(result.name, result.page)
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
                exporter.add(Exported(stem, name, size, objects, outlines, picture))
            except OSError as error:
                if error.errno != errno.ENAMETOOLONG:
                    raise
                self._left_out.add("its name is too long for an export", result.title)

    def notes(self) -> list[str]:
        """Sentences on what a user must know to open the exports."""
        return [note for exporter in self._exporters for note in exporter.notes()]

    def _picture(self, result: SavedResult, stem: str) -> Path:
        (source, picture), files = self._saved.with_picture(result), self._files
        if isinstance(source, Path) and result.page is None and _is_ordinary(source):
            return source
        name = PICTURE.format(stem)
        if picture is None:
            self._left_out.add("the exports lack its image, which has changed or gone", stem)
        else:
            files.write({name: cv2.imencode(".png", picture.pixels)[1].tobytes()})
        return files.folder / name


def _place(result: SavedResult) -> str:
    """A file's path under its folder of queries."""
    return str(PurePosixPath(result.name).parent / PurePath(result.file).name)


def _is_ordinary(path: Path) -> bool:
    """Whether it is a common file of 8 bits. Tools show an image of more bits as white."""
    if suffix(path) in COMMON_SUFFIXES:
        with contextlib.suppress(OSError), Image.open(path) as image:
            return not image.mode.startswith(("I", "F"))
    return False
