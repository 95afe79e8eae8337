"""The images to label, streamed: every image, every page of a stack, every frame of a video."""

import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.io.formats import VIDEO_SUFFIXES, suffix
from mmfewshot_ext.io.images import Bands, check_bands, to_picture
from mmfewshot_ext.io.images.decoding import Page, count_pages, open_pages
from mmfewshot_ext.io.inputs import Found, Images, LeftOut, as_list, find_images

from .identity import content_of, pixel_checksum


class Query(NamedTuple):
    """One image to label, or the reason that it cannot be read.

    Attributes:
        input: The place of its file among :attr:`Queries.inputs`.
        file: That file's path, or its place in the caller's list.
        page: Its page or frame, from 1, if the file is a stack or a video.
        image: H x W x 3 BGR, upright.
        error: What went wrong with it.
        checksum: That of its pixels, if it was asked for.
    """

    input: int
    file: str
    page: int | None = None
    image: np.ndarray | None = None
    error: str | None = None
    checksum: str = ""

    @property
    def name(self) -> str:
        """What messages call it."""
        return self.file if self.page is None else str(Page(Path(self.file), self.page))


class Queries:
    """The files to label. Reading them decodes one image at a time, and holds no other.

    Args:
        inputs: Images, stacks, videos, or folders of them.
        bands: See :func:`to_picture`.
        keyword: What messages call the list, for inputs that have no path.

    Attributes:
        given: The files and folders that were named.
        inputs: The files, and any PIL images or arrays.
        pages: For each stack or video, by its name, the pages that it says it has.
        errors: Why some files could not even be opened, by their names. Each comes again in its
            turn, as a query with an ``error``, so that the other files are still labelled.
        left_out: The other files of the folders, by reason.
    """

    def __init__(self, inputs: Images, bands: Bands = None, keyword: str = "inputs"):
        self.bands, self.left_out = check_bands(bands), LeftOut()
        inputs = as_list(inputs)
        self.given = [item for item in inputs if isinstance(item, Path)]
        self.inputs = find_images(inputs, self.left_out, keyword)
        self.pages: dict[str, int] = {}
        self.errors: dict[str, str] = {}
        self._contents: dict[str, str | None] = {}
        for path in self.paths:
            try:
                number = count_pages(path)
                if number > 1 or suffix(path) in VIDEO_SUFFIXES:
                    self.pages[str(path)] = number
            except FewShotError as error:
                self.errors[str(path)] = str(error)

    def leave_out(self, reason: str, applies: Callable[[Found], bool]) -> None:
        """Drop the inputs to which a reason applies, and count them in ``left_out``."""
        kept = []
        for found in self.inputs:
            if applies(found):
                self.left_out.add(reason, found.name)
            else:
                kept.append(found)
        if self.inputs and not kept:
            raise FewShotError(f"No queries are left. {self.left_out.lines('them')[-1]}")
        self.inputs = kept

    @property
    def total(self) -> int:
        """The number of images to expect. A video's header can be a little off."""
        return sum(self.pages.get(found.name, 1) for found in self.inputs)

    @property
    def paths(self) -> list[Path]:
        """The inputs that are files."""
        return [found.source for found in self.inputs if isinstance(found.source, Path)]

    def content(self, found: Found) -> str | None:
        """The :func:`content_of` an input, as it was when this was first asked."""
        if found.name not in self._contents:
            self._contents[found.name] = content_of(found.source)
        return self._contents[found.name]

    def read(
        self, skip: Callable[[Query], bool] = lambda _: False, checksums: bool = False
    ) -> Iterator[Query]:
        """Each query in order. Those to ``skip`` come without their images."""
        for index, found in enumerate(self.inputs):
            try:
                yield from self._read(index, found, skip, checksums)
            except FewShotError as error:
                yield Query(index, found.name, error=str(error))

    def _read(
        self, index: int, found: Found, skip: Callable[[Query], bool], checksums: bool
    ) -> Iterator[Query]:
        is_video = isinstance(found.source, Path) and suffix(found.source) in VIDEO_SUFFIXES
        with open_pages(found.source, found.name) as pages:
            for place in itertools.count() if is_video else range(pages.number):
                query = Query(index, found.name, place + 1 if found.name in self.pages else None)
                if skip(query):
                    yield query
                    continue
                try:
                    stored = pages.read(place)
                    if stored is None:
                        break
                    query = query._replace(image=to_picture(stored, query.name, self.bands))
                    if checksums:
                        query = query._replace(checksum=pixel_checksum(stored))
                    del stored
                except FewShotError as error:
                    query = query._replace(error=str(error))
                yield query
            # Trimmed videos declare a few frames more than they play, so only a large gap counts.
            if is_video and place < max(0.9 * pages.number, 1):
                raise FewShotError(
                    f"{found.name} is cut short: only {place} of its {pages.number} frames decode"
                )
