"""The results of a run over many queries: safe to stop at any time, and quick to take up again."""

import contextlib
import errno
import itertools
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from mmfewshot_ext.errors import counted
from mmfewshot_ext.io.files import atomic_write
from mmfewshot_ext.io.images.decoding import ImageLike
from mmfewshot_ext.labelling.identity import content_of
from mmfewshot_ext.labelling.queries import Query

from . import version_1
from .earlier import EarlierResults, list_files
from .saved_result import SavedResult

GROWTH = 1.1
"""The listing is written again once the results have grown by this factor, so in linear time."""


class Journal:
    """Adds each result to the output's record, and writes the listing from all of them, whole.

    Creating it writes nothing. Nor does a run without any result change earlier ones.

    Args:
        earlier: What the output holds.
        settings: A text that differs whenever the same query could get another result, and then
            any that earlier releases wrote for the same run.
        render: Gives the listing of an unfinished run's results.
        is_input: Whether this run reads a file. That is never deleted, even if we wrote it.
        also_kept: Files of an earlier run that belong to no result, and are to stay.
        corrected: Results that the user has changed. They stay, whatever the settings.

    Attributes:
        notes: Sentences on the results of other images.
        news: Sentences on folders that have moved, and on results that are made anew.
    """

    def __init__(
        self,
        earlier: EarlierResults,
        settings: Sequence[str],
        render: Callable[[list[SavedResult]], bytes],
        is_input: Callable[[Path], bool] = lambda _: False,
        also_kept: Collection[str] = (),
        corrected: Mapping[tuple[int, int], SavedResult] | None = None,
    ):
        self._earlier, self._settings, self._render = earlier, settings[0], render
        self._is_input, self._also_kept = is_input, also_kept
        self.files, self.queries, self._others = earlier.files, earlier.queries, earlier.others
        self._places = {name: place for place, name in enumerate(earlier.names)}
        self._kept: dict[tuple[int, int], SavedResult] = {}
        self.news = [
            f"The images of {old} are now in {new}, and keep their results"
            for old, new in earlier.renamed.items()
        ]
        if earlier.settings not in settings:
            listed = [result for result in self._others if result.is_listed]
            earlier.refuse_to_replace(listed, "of other images, from other examples or options")
            outdated = [] if earlier.overwrite else self._others
            self._others = [result._replace(content=None) for result in outdated]
            if earlier.own and not earlier.overwrite:
                self.news.append(
                    "The earlier results came from other examples, options or another model, so "
                    "their images were labelled again"
                )
        elif not earlier.overwrite:
            self._keep_own_results()
        for (place, number), old in (corrected or {}).items():
            self._kept[place, number] = self._saved(place, old.page, old.files, old.values)
        self._by_content: dict[tuple, SavedResult] = {
            (result.content, result.page): result
            for result in self._others
            if result.content and not (result.is_listed or earlier.overwrite)
        }
        self._results = dict(self._kept)
        self._has_result = bool(self._kept)
        self._had_results = bool(earlier.own or earlier.others or earlier.lost_rows)
        self._listed: int | None = None
        self._old_table = _free_name(earlier.listing)
        self.notes = self._notes_on_others()

    def _keep_own_results(self) -> None:
        for place, pages in self._earlier.own.items():
            content = self.queries.content(self.queries.inputs[place])
            for old in pages:
                if content and old.content == content and self._is_usable(old, place):
                    kept = self._saved(place, old.page, old.files, old.values)
                    self._kept[place, old.page or 0] = kept

    def _notes_on_others(self) -> list[str]:
        lost = self._earlier.lost_rows
        groups = {
            "The results also count {} of earlier runs, which --overwrite would leave out": [
                result for result in self._others if result.is_listed
            ],
            "The results no longer count {} of earlier runs, whose files are still there": [
                result for result in self._others if not result.is_listed
            ],
            "The table no longer lists {} that the folders no longer have": lost,
        }
        lines = [
            f"{text.format(counted(len(results), 'image'))}: {list_files(results)}"
            for text, results in groups.items()
            if results
        ]
        return [*lines, f"The table as it was: {self._old_table}"] if lost else lines

    def _saved(
        self, place: int, page: int | None, files: Iterable[str], values: dict[str, Any]
    ) -> SavedResult:
        found, name = self.queries.inputs[place], self._earlier.names[place]
        path = self._earlier.from_output(found.source) if isinstance(found.source, Path) else None
        folder = self._earlier.from_output(found.folder) if found.folder else None
        content = self.queries.content(found)
        return SavedResult(found.name, page, content, path, folder, name, list(files), values)

    def has(self, query: Query) -> bool:
        """Whether a query's result is in its place already."""
        return (query.input, query.page or 0) in self._kept

    def lookup(self, query: Query) -> SavedResult | None:
        """A query's result from an earlier run. That of a renamed image lies under its old name."""
        # This also takes the checksum before the image is read, so a later change is noticed.
        content = self.queries.content(self.queries.inputs[query.input])
        if self.has(query):
            return self._kept[query.input, query.page or 0]
        old = self._by_content.get((content, query.page))
        if old and old.files and (self.files.folder / old.files[-1]).is_file():
            # The last file is the label map, which the user may have corrected.
            return old if self._is_usable(old._replace(files=old.files[:-1]), query.input) else None
        return None

    def _is_usable(self, old: SavedResult, place: int) -> bool:
        is_measured = self.queries.inputs[place].name in self.queries.measured
        if old.name and is_measured and version_1.IS_OLD in old.values:
            return False
        return all(map(self.files.owns, old.files))

    def is_of_this_run(self, result: SavedResult) -> bool:
        """Whether a result in a folder is that of one of this run's queries."""
        return result.name in self._places

    def kept(self) -> list[SavedResult]:
        """The earlier results of this run's queries. Changes to their ``values`` are saved."""
        return list(self._kept.values())

    def source(self, result: SavedResult) -> ImageLike | None:
        """The input of a result, unless it has gone, or was an earlier run's and has changed."""
        if self.is_of_this_run(result):
            source = self.queries.inputs[self._places[result.name]].source
            return None if isinstance(source, Path) and not source.exists() else source
        path = self._earlier.path_of(result.path) if result.path else None
        return path if path and content_of(path) == result.content else None

    def results(self) -> list[SavedResult]:
        """All results so far: those of other inputs, and then this run's in order."""
        others = [result for result in self._others if result.is_listed]
        return others + [self._results[key] for key in sorted(self._results)]

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """Hold the output for this run. If the run is stopped, list the results that it has."""
        with self.files.locked():
            try:
                yield
            except BaseException:
                if self._listed is not None:
                    with contextlib.suppress(OSError):  # the first error is the one to report
                        self.write_listing()
                raise

    def add(self, query: Query, values: dict[str, Any], files: Mapping[str, bytes]) -> str | None:
        """Write a result's files, and list it. Returns an error if they cannot have their name."""
        self._has_result = True
        self.start()
        result = self._saved(query.input, query.page, files, values)
        try:
            self.files.write(files, result=result)
        except OSError as error:
            if error.errno != errno.ENAMETOOLONG:
                raise
            return f"The name of {query.name} is too long for its results: shorten it"
        self._results[query.input, query.page or 0] = result
        if len(self._results) >= GROWTH * (self._listed or 0):
            self.write_listing()
        return None

    def update(self, result: SavedResult, files: Mapping[str, bytes]) -> None:
        """Write some of a result's files again, and save the changes to its ``values``."""
        self.files.write(files, result=result)

    def add_error(self, query: Query, error: str) -> None:
        """List a query that has no result. The next run tries it again."""
        result = self._saved(query.input, query.page, [], {"error": error})
        self._results[query.input, query.page or 0] = result

    def start(self) -> bool:
        """Clear away what this run replaces, once. With errors alone, it refuses: ``False``."""
        if self._listed is not None:
            return True
        if not (self._has_result or (self._results and not self._had_results)):
            return False
        listing = self._earlier.listing
        if self._earlier.lost_rows:  # a row is all that there is of such a result
            with atomic_write(self._old_table) as copy:
                copy.write(listing.read_bytes())
        self.write_listing()  # first, so that it never lists what is gone
        results = [*self._others, *(each for each in self._results.values() if not each.error)]
        notes: list[dict] = [
            {"settings": self._settings},
            *({"result": result} for result in results),
        ]
        kept = [listing.name, *self._also_kept, *(name for each in results for name in each.files)]
        self.files.restart(notes, kept, self._is_input)
        return True

    def write_listing(self, contents: bytes | None = None) -> None:
        """Write the listing of the results so far, or its last ``contents``."""
        self.files.write({self._earlier.listing.name: contents or self._render(self.results())})
        self._listed = len(self._results)


def _free_name(table: Path) -> Path:
    names = (table.with_stem(f"{table.stem}.earlier-{number}") for number in itertools.count(1))
    return next(path for path in names if not os.path.lexists(path))
