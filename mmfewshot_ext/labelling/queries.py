"""The images to label, streamed: every image, every page of a stack, every frame of a video."""

import itertools
import os
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.io.formats import VIDEO_SUFFIXES, suffix
from mmfewshot_ext.io.images import Bands, check_bands, to_picture
from mmfewshot_ext.io.images.decoding import Page, count_pages, open_pages
from mmfewshot_ext.io.inputs import Found, Images, LeftOut, as_list, find_images


class Query(NamedTuple):
    """One image to label, or the reason that it cannot be read.

    Attributes:
        input: The place of its file among :attr:`Queries.inputs`.
        file: That file's path, or its place in the caller's list.
        page: Its page or frame, from 1, if the file is a stack or a video.
        image: H x W x 3 BGR, upright.
        error: Why there is no image.
    """

    input: int
    file: str
    page: int | None = None
    image: np.ndarray | None = None
    error: str | None = None

    @property
    def name(self) -> str:
        """What messages call it."""
        return self.file if self.page is None else str(Page(Path(self.file), self.page))


class Queries:
    """The files to label. Iterating decodes one image at a time, and holds no other.

    Args:
        inputs: Images, stacks, videos, or folders of them.
        bands: See :func:`to_picture`.
        once: Drop the repeats of a file that is given more than once.
        keyword: What messages call the list, for inputs that have no path.

    Attributes:
        given: The files and folders that were named.
        inputs: The files, and any PIL images or arrays.
        pages: For each stack or video, by its place in ``inputs``, the pages that it says it has.
        errors: Why some files could not even be opened. Each comes again in its turn, as a query
            with an ``error``, so that the other files are still labelled.
        left_out: The other files of the folders, by reason.
    """

    def __init__(
        self, inputs: Images, bands: Bands = None, once: bool = False, keyword: str = "inputs"
    ):
        self.bands, self.left_out = check_bands(bands), LeftOut()
        inputs = as_list(inputs)
        self.given = [item for item in inputs if isinstance(item, Path)]
        self.inputs = find_images(inputs, self.left_out, keyword)
        if once:
            firsts: dict[str, Found] = {}
            for found in self.inputs:
                firsts.setdefault(os.path.normpath(Path(found.name).absolute()), found)
            self.inputs = list(firsts.values())
        self._count_pages()

    def leave_out(self, reason: str, applies: Callable[[Path], bool]) -> None:
        """Drop the files to which a reason applies, and count them in ``left_out``."""
        kept = []
        for found in self.inputs:
            if isinstance(found.source, Path) and applies(found.source):
                self.left_out.add(reason, found.name)
            else:
                kept.append(found)
        if not kept:
            raise FewShotError(f"No queries are left. {self.left_out.lines('them')[-1]}")
        if len(kept) < len(self.inputs):
            self.inputs = kept
            self._count_pages()

    def _count_pages(self) -> None:
        self.pages: dict[int, int] = {}
        self.errors: list[str] = []
        for index, found in enumerate(self.inputs):
            if isinstance(found.source, Path):
                try:
                    number = count_pages(found.source)
                except FewShotError as error:
                    self.errors.append(str(error))
                    continue
                if number > 1 or suffix(found.source) in VIDEO_SUFFIXES:
                    self.pages[index] = number

    @property
    def total(self) -> int:
        """The number of images to expect. A video's header can be a little off."""
        return len(self.inputs) - len(self.pages) + sum(self.pages.values())

    @property
    def paths(self) -> list[Path]:
        """The inputs that are files."""
        return [found.source for found in self.inputs if isinstance(found.source, Path)]

    def __iter__(self) -> Iterator[Query]:
        for index, found in enumerate(self.inputs):
            try:
                yield from self._read(index, found)
            except FewShotError as error:
                yield Query(index, found.name, error=str(error))

    def _read(self, index: int, found: Found) -> Iterator[Query]:
        is_video = isinstance(found.source, Path) and suffix(found.source) in VIDEO_SUFFIXES
        with open_pages(found.source, found.name) as pages:
            for place in itertools.count() if is_video else range(pages.number):
                query = Query(index, found.name, place + 1 if index in self.pages else None)
                try:
                    stored = pages.read(place)
                    if stored is None:
                        break
                    query = query._replace(image=to_picture(stored, query.name, self.bands))
                    del stored
                except FewShotError as error:
                    query = query._replace(error=str(error))
                yield query
            # Trimmed videos declare a few frames more than they play, so only a large gap counts.
            if is_video and place < max(0.9 * pages.number, 1):
                raise FewShotError(
                    f"{found.name} is cut short: only {place} of its {pages.number} frames decode"
                )


def identify(found: Found, folder: Path) -> tuple[str, str]:
    """Which input this is, as seen from an output folder, and a stamp that changes with it."""
    if not isinstance(found.source, Path):
        checksum = f"pixels {zlib.crc32(np.ascontiguousarray(found.source).data):08x}"
        return checksum, checksum
    try:
        status = found.source.stat()
        stamp = f"{status.st_size} {status.st_mtime_ns}"
    except OSError:
        stamp = "missing"
    return seen_from(folder, found.source), stamp


def seen_from(folder: Path, path: Path) -> str:
    """A real path relative to an output folder. It still holds when both are moved together."""
    real, start = os.path.realpath(path), os.path.realpath(folder)
    return os.path.relpath(real, start) if Path(real).drive == Path(start).drive else real
