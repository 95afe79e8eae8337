"""The images to label, streamed: every image, every page of a stack, every frame of a video."""

import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from mmfewshot_ext.errors import FewShotError, some_of
from mmfewshot_ext.io.formats import VIDEO_SUFFIXES, suffix
from mmfewshot_ext.io.images import Bands, Look, Picture, check_bands, to_picture
from mmfewshot_ext.io.images.decoded import Pages
from mmfewshot_ext.io.images.decoding import Page, open_pages
from mmfewshot_ext.io.inputs import Found, Images, LeftOut, as_list, find_images

from .identity import content_of, pixel_checksum


class Query(NamedTuple):
    """One image to label, or the reason that it cannot be read.

    Attributes:
        input: The place of its file among :attr:`Queries.inputs`.
        file: That file's path, or its place in the caller's list.
        page: Its page or frame, from 1, if the file is a stack or a video.
        picture: Its pixels, and what its file says of them.
        error: What went wrong with it.
        checksum: That of its pixels, if it was asked for.
    """

    input: int
    file: str
    page: int | None = None
    picture: Picture | None = None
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
        slices: Planes that would be an image's colours or channels are the pages of a stack.

    Attributes:
        given: The files and folders that were named.
        inputs: The files, and any PIL images or arrays.
        pages: For each stack or video, by its name, the pages that it says it has.
        maps: The names of the GeoTIFF files.
        measured: Likewise, and of the other files that may state a pixel's size.
        errors: Why some files could not even be opened, by their names. Each comes again in its
            turn, as a query with an ``error``, so that the other files are still labelled.
        left_out: The other files of the folders, by reason.
    """

    def __init__(
        self, inputs: Images, bands: Bands = None, keyword: str = "inputs", slices: bool = False
    ):
        self.bands, self.slices, self.left_out = check_bands(bands), slices, LeftOut()
        inputs = as_list(inputs)
        self.given = [item for item in inputs if isinstance(item, Path)]
        self.inputs = find_images(inputs, self.left_out, keyword)
        self.pages: dict[str, int] = {}
        self.errors: dict[str, str] = {}
        self._contents: dict[str, str | None] = {}
        opened = {}
        for path in self.paths:
            try:
                with open_pages(path, str(path), slices) as pages:
                    opened[str(path)] = pages._replace(read=lambda _: None)
                if pages.number > 1 or suffix(path) in VIDEO_SUFFIXES:
                    self.pages[str(path)] = pages.number
            except FewShotError as error:
                self.errors[str(path)] = str(error)
        self.maps = {name for name, pages in opened.items() if pages.is_map}
        self.measured = {name for name, pages in opened.items() if pages.is_measured}
        self._in_colour = {name for name, pages in opened.items() if pages.has_colour_planes}

    def notes(self, among: str) -> list[str]:
        """Sentences on what was left out, and on files that may have been misunderstood."""
        lines = self.left_out.lines(among)
        if files := [found.name for found in self.inputs if found.name in self._in_colour]:
            lines.append(
                f"The three or four planes of {some_of(files, 3)} were read as colours. If they "
                "are the slices of a stack, add --slices"
            )
        return lines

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
        self,
        examples: Look | None = None,
        skip: Callable[[Query], bool] = lambda _: False,
        checksums: bool = False,
    ) -> Iterator[Query]:
        """Each query in order, shown as the ``examples`` look. Those to ``skip`` get no picture."""

        def read_page(pages: Pages, place: int, query: Query) -> Query | None:
            stored = pages.read(place)
            if stored is None:
                return None
            query = query._replace(picture=to_picture(stored, query.name, self.bands, examples))
            return query._replace(checksum=pixel_checksum(stored)) if checksums else query

        for index, (source, name, *_) in enumerate(self.inputs):
            is_video = isinstance(source, Path) and suffix(source) in VIDEO_SUFFIXES
            try:
                with open_pages(source, name, self.slices) as pages:
                    for place in itertools.count() if is_video else range(pages.number):
                        query = Query(index, name, place + 1 if name in self.pages else None)
                        try:
                            read = query if skip(query) else read_page(pages, place, query)
                        except FewShotError as error:
                            if is_video:  # which cannot be read any further
                                raise
                            read = query._replace(error=str(error))
                        if read is None:
                            break
                        yield read
            except FewShotError as error:
                yield Query(index, name, error=str(error))
