"""Which of an output's earlier results belong to this run's queries, and which to other images."""

import itertools
import os
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path, PurePath

from mmfewshot_ext.errors import FewShotError, some_of
from mmfewshot_ext.io.inputs import comparable, identity
from mmfewshot_ext.io.own_files import OwnFiles
from mmfewshot_ext.labelling.identity import content_of
from mmfewshot_ext.labelling.queries import Queries

from . import version_1
from .names import choose_names, stack_of, stem_of
from .saved_result import SavedResult

Pages = list[SavedResult]
"""The results of one input: one, unless it is a stack or a video."""


class EarlierResults:
    """Sorts out an output's results, whatever the model. Creating it writes nothing.

    A result belongs to a query if it came from the same file, or from a file of the same content
    that is no longer where it was. Results of other images stay, and count in the tables until
    their folder is read and no longer has them.

    Args:
        listing: The file that lists the results: a table, or a folder's ``summary.json``.
        files: The files that we wrote in its folder.
        queries: This run's inputs.
        overwrite: List no other images, and delete the results that are in the way.
        is_folder: Each result has files of its own.

    Attributes:
        settings: Those of the run that made the results.
        names: For each input, what its results' files are called.
        own: The results of this run's inputs, by the inputs' places. Some may be outdated.
        renamed: The new place of each folder of queries that was renamed or moved.
        others: The results of other images that stay.
        lost_rows: A table's rows of images that are gone.
    """

    def __init__(
        self, listing: Path, files: OwnFiles, queries: Queries, overwrite: bool, is_folder: bool
    ):
        self.listing, self.files, self.queries, self.overwrite = listing, files, queries, overwrite
        self._home = files.folder.resolve()
        files.check([listing.name])
        self.settings = next((note["settings"] for note in files.notes if "settings" in note), None)
        self._is_folder, saved = is_folder, self._read()
        strangers, moved = self._match(saved)
        self.renamed = self._renamed_folders(strangers, moved)
        if self.renamed:
            saved = [[self._relocate(page) for page in pages] for pages in saved]
            strangers, moved = self._match(saved)
        self.others: list[SavedResult] = []
        self.lost_rows: list[SavedResult] = []
        self._sort_out(strangers, moved)

    def _read(self) -> list[Pages]:
        saved = [SavedResult(*note["result"]) for note in self.files.notes if "result" in note]
        saved += version_1.read_results(self.files)
        inputs: dict[object, dict[int | None, SavedResult]] = defaultdict(dict)
        for result in version_1.with_contents(saved, self.queries, self.files.folder):
            if any(os.path.lexists(self._home / f) for f in result.files or [self.listing.name]):
                # Arrays of the same content differ only in their places in the caller's list.
                key = result.path or (result.file, result.content), result.name
                inputs[key][result.page] = result
        return [list(pages.values()) for pages in inputs.values()]

    def path_of(self, path: str) -> Path:
        """The file or folder that a saved result's ``path`` or ``folder`` names."""
        return Path(os.path.normpath(self._home / path))

    def from_output(self, path: Path) -> str:
        """A real path that still holds when the inputs and the output are moved together."""
        real = os.path.realpath(path)
        return os.path.relpath(real, self._home) if Path(real).drive == self._home.drive else real

    def _match(self, saved: list[Pages]) -> tuple[list[Pages], dict[int, int]]:
        """Give each input the results of its own file. Returns the rest, and which have moved."""
        self.own: dict[int, Pages] = {}
        places = {
            (identity(found.source), found.source.name): place
            for place, found in enumerate(self.queries.inputs)
            if isinstance(found.source, Path)
        }
        strangers = []
        for pages in sorted(saved, key=lambda pages: not pages[0].is_listed):
            file, path = pages[0].file, pages[0].path
            if path and (key := (identity(self.path_of(path)), PurePath(file).name)) in places:
                self.own[places.pop(key)] = pages
            else:
                strangers.append(pages)
        self.names = [""] * len(self.queries.inputs)
        if self._is_folder:
            self.names = choose_names(self.queries, {k: own[0].name for k, own in self.own.items()})
        return strangers, self._find_moved(strangers)

    def _find_moved(self, strangers: list[Pages]) -> dict[int, int]:
        """For the strangers whose image has moved to one of the inputs, that input's place."""
        if not strangers:
            return {}
        waiting = defaultdict(list)
        for place, found in enumerate(self.queries.inputs):
            waiting[self.queries.content(found)].append(place)
        waiting.pop(None, None)
        read, moved = set(map(identity, self.queries.paths)), {}
        for number, (first, *_) in enumerate(strangers):
            places = waiting.get(first.content, [])
            namesakes = (place for place in places if self._has_name(place, first))
            unanswered = (place for place in places if not self._has_row(place, first.content))
            target = next(itertools.chain(namesakes, unanswered), None)
            path = first.path and self.path_of(first.path)
            if target is not None and (
                not path or identity(path) in read or content_of(path) != first.content
            ):
                moved[number] = target
                places.remove(target)
        return moved

    def _has_row(self, place: int, content: str | None) -> bool:
        own = self.own.get(place)
        return bool(own and own[0].is_listed and own[0].content == content)

    def _has_name(self, place: int, result: SavedResult) -> bool:
        file = PurePath(self.queries.inputs[place].name)
        return self.names[place] == result.name and file.name == PurePath(result.file).name

    def _renamed_folders(self, strangers: list[Pages], moved: dict[int, int]) -> dict[Path, Path]:
        """The new place of each folder that is gone, if at least half of its images have moved."""
        sizes, left = Counter[Path](), Counter[Path]()
        new_places: dict[Path, Counter[Path]] = defaultdict(Counter)
        for number, (old, *_) in enumerate(strangers):
            if old.path and old.folder and old.is_listed:
                folder, path = self.path_of(old.folder), self.path_of(old.path)
                sizes[folder] += 1
                if number in moved and path.is_relative_to(folder):
                    left[folder] += 1
                    inside = path.relative_to(folder).parts
                    now = Path(self.queries.inputs[moved[number]].name).absolute()
                    if now.parts[-len(inside) :] == inside:
                        new_places[folder][now.parents[len(inside) - 1]] += 1
        return {
            folder: places.most_common(1)[0][0]
            for folder, places in new_places.items()
            if 2 * left[folder] >= sizes[folder] and not folder.exists()
        }

    def _relocate(self, result: SavedResult) -> SavedResult:
        def new_place(path: str | None) -> str | None:
            for old, new in self.renamed.items():
                if path and self.path_of(path).is_relative_to(old):
                    return self.from_output(new / self.path_of(path).relative_to(old))
            return path

        return result._replace(path=new_place(result.path), folder=new_place(result.folder))

    def _sort_out(self, strangers: list[Pages], moved: dict[int, int]) -> None:
        folders = {path.resolve() for path in self.queries.given}
        taken, in_the_way = {comparable(name) for name in self.names if name}, []
        named = zip(self.names, self.queries.inputs, strict=True)
        stacks = {comparable(name) for name, found in named if found.name in self.queries.pages}
        contents = set(map(self.queries.content, self.queries.inputs if strangers else ())) - {None}
        for number, pages in enumerate(strangers):
            first, has_moved = pages[0], number in moved
            names = {first.name, *(stem_of(page.name, page.page) for page in pages)}
            if has_moved and first.name == self.names[moved[number]]:
                self.own[moved[number]] = pages
            elif taken & set(map(comparable, names)) or stack_of(first.name) in stacks:
                # The old files of a renamed image are only copies.
                if not has_moved and (first.is_listed or first.content not in contents):
                    in_the_way += pages
            elif first.is_listed and not (has_moved or self.overwrite or self._in(first, folders)):
                self.others += pages
            elif first.files:
                self.others += [page._replace(is_listed=False) for page in pages]
            elif not self.overwrite:
                self.lost_rows += pages
        self.refuse_to_replace(in_the_way, "of other images")

    def _in(self, result: SavedResult, folders: set[Path]) -> bool:
        paths = map(self.path_of, filter(None, [result.path, result.folder]))
        return any(above in folders for path in paths for above in (path, *path.parents))

    def refuse_to_replace(self, results: list[SavedResult], which: str) -> None:
        """Stop unless there are no such results, or the user has asked to overwrite them."""
        if results and not self.overwrite:
            place = self.files.folder if results[0].files else self.listing
            raise FewShotError(
                f"{place} holds the results {which} ({list_files(results)}), which this run "
                "would replace: choose another --out, or add --overwrite"
            )


def list_files(results: Iterable[SavedResult]) -> str:
    """The first few inputs of some results, for a message."""
    return some_of(dict.fromkeys(result.file for result in results), 3)
