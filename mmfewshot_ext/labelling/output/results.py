"""The results of a run over many queries: safe to stop at any time, and quick to take up again."""

import contextlib
import hashlib
import itertools
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from mmfewshot_ext.errors import FewShotError, some_of
from mmfewshot_ext.io.images.decoding import ImageLike
from mmfewshot_ext.io.inputs import Found, fold, identity
from mmfewshot_ext.io.record import Record
from mmfewshot_ext.io.tables import Layout
from mmfewshot_ext.labelling.queries import Queries, Query, identify, seen_from

from .entry import Entry


class Results:
    """A list of results in one file, such as ``summary.json``, and the files of each result.

    The list is a whole, valid file at every moment: a row is written over its closing brackets,
    so a run takes linear time. A result is kept from an earlier run if its input and the settings
    are unchanged. Results of other inputs are kept too, and replaced only with ``overwrite``.
    They leave the list, though their files stay, once their folder is read and no longer has them.

    Args:
        listing: The file that lists the results.
        record: The record of the files that were written, in the same folder.
        queries: This run's inputs.
        slots: For each input, the name that its results go by. The default is the input itself.
        overwrite: Label every query anew, list no others, and delete those that are in the way.
        inputs: The files that this run reads. They are never deleted, even if we wrote them.

    Attributes:
        also_kept: Files of an earlier run that belong to no result, and are to stay.
    """

    def __init__(
        self,
        listing: Path,
        record: Record,
        queries: Queries,
        slots: Sequence[str] | None = None,
        overwrite: bool = False,
        inputs: Iterable[object] = (),
    ):
        self._read = {identity(path) for path in inputs if isinstance(path, Path)}
        self.record, self._listing, self._overwrite = record, listing, overwrite
        self._inputs = [identify(found, record.folder) for found in queries.inputs]
        self._slots = slots or [source for source, _ in self._inputs]
        self._names = [found.name for found in queries.inputs]
        self._sources = {s: f.source for s, f in zip(self._slots, queries.inputs, strict=True)}
        folders = [found.folder for found in queries.inputs]
        self._folders = [seen_from(record.folder, each) if each else None for each in folders]
        self.also_kept: list[str] = []
        record.check([listing.name])
        self._settings = next((n["settings"] for n in record.notes if "settings" in n), None)
        earlier = [Entry(*note["entry"]) for note in record.notes if "entry" in note]
        sources, taken = {source for source, _ in self._inputs}, set(map(fold, self._slots))
        self._own = [entry for entry in earlier if entry.source in sources and not entry.failed]
        self._others = [e for e in earlier if e.source not in sources and self._is_there(e)]
        # A table is replaced as a whole. In a folder, only results of the same name are.
        in_the_way = [
            e for e in self._others if fold(e.slot) in taken or (overwrite and not e.files)
        ]
        self._drop(in_the_way, "of other images")
        self._unlist_others({path.resolve() for path in queries.given if path.is_dir()})
        self._entries: dict[tuple[int, int], Entry] = {}
        self._had_results = not all(entry.failed for entry in earlier)
        self._started = self._has_rows = self._has_result = False
        self._body, self._length = hashlib.sha256(), 0  # of the list without its tail

    def _unlist_others(self, folders: set[Path]) -> None:
        """Stop counting the images that these folders no longer have or, to overwrite, any."""
        output, others = self.record.folder.resolve(), []
        self._lost_rows: list[Entry] = []
        for entry in self._others:
            stays = entry.is_listed and not (self._overwrite or entry.came_from(folders, output))
            if stays or entry.files:
                others.append(entry._replace(is_listed=stays))
            else:
                self._lost_rows.append(entry)
        self._others = others
        # A row is all that there is of such a result, so the table that has it is kept.
        stem, suffix = self._listing.stem, self._listing.suffix
        names = (self._listing.with_name(f"{stem}.earlier-{n}{suffix}") for n in itertools.count(1))
        self._earlier_table = next(path for path in names if not os.path.lexists(path))

    def notes(self) -> list[str]:
        """Sentences on the results of images that are not among this run's queries."""
        groups = {
            "The results also count {} of earlier runs, which --overwrite would leave out": [
                entry for entry in self._others if entry.is_listed
            ],
            "The results no longer count {} of earlier runs, whose files are still there": [
                entry for entry in self._others if not entry.is_listed
            ],
            "The table no longer lists {} that the folders no longer have": self._lost_rows,
        }
        lines = [
            text.format(f"{len(entries)} image" + "s" * (len(entries) > 1)) + f": {_files(entries)}"
            for text, entries in groups.items()
            if entries
        ]
        return lines + [f"The table as it was: {self._earlier_table}"] * bool(self._lost_rows)

    def _is_there(self, entry: Entry) -> bool:
        paths = [self.record.folder / name for name in entry.files] or [self._listing]
        return not entry.failed and any(path.exists() for path in paths)

    def _drop(self, entries: list[Entry], which: str) -> None:
        if entries and not self._overwrite:
            names = _files(entries)
            place = self.record.folder if entries[0].files else self._listing
            raise FewShotError(
                f"{place} holds the results {which} ({names}), which this run would replace: "
                "choose another --out, or add --overwrite"
            )
        dropped = set(map(id, entries))
        self._others = [entry for entry in self._others if id(entry) not in dropped]

    def plan(self, settings: str, layout: Layout) -> None:
        """Decide which earlier results stay. Nothing is written yet.

        Args:
            settings: A text that differs whenever the same query could get another result.
            layout: The form of the list.
        """
        if settings != self._settings:
            self._drop(self._others, "of other images, from other examples or options")
        elif not self._overwrite:
            inputs = enumerate(zip(self._slots, self._inputs, strict=True))
            places = {(slot, *state): place for place, (slot, state) in inputs}
            for entry in self._own:
                place = places.get((entry.slot, entry.source, entry.stamp))
                if place is not None and self._is_there(entry) and self._is_whole(entry):
                    row = {**entry.row, "file": self._names[place]}  # as this run was given it
                    now = entry._replace(row=row, folder=self._folders[place], is_listed=True)
                    self._entries[place, entry.page or 0], self._has_result = now, True
        self._settings, self._layout = settings, layout

    def _is_whole(self, entry: Entry) -> bool:
        return all(map(self.record.owns, entry.files))

    def is_input(self, path: Path) -> bool:
        """Whether this run reads a file."""
        return identity(path) in self._read

    def earlier(self, query: Query) -> Entry | None:
        """The result that a query has already, if any."""
        return self._entries.get((query.input, query.page or 0))

    def source(self, entry: Entry) -> ImageLike | None:
        """The input of a result, unless it was an earlier run's and has gone or changed since."""
        if entry.slot in self._sources:
            return self._sources[entry.slot]
        path = Path(os.path.realpath(self.record.folder / entry.source))
        return path if identify(Found(path, ""), self.record.folder)[1] == entry.stamp else None

    def entries(self) -> list[Entry]:
        """All results so far: those of other inputs, and then this run's in order."""
        others = [entry for entry in self._others if entry.is_listed]
        return others + [self._entries[key] for key in sorted(self._entries)]

    @contextlib.contextmanager
    def writing(self, finish: Callable[[], Layout] | None = None) -> Iterator[None]:
        """Hold the output for this run. If it ends well, put the list in order.

        A run that has no result leaves the results of earlier runs as they are.

        Args:
            finish: Runs before that, to write the files that are about all the results. It gives
                the last form of the list, which may say that the run is finished.
        """
        with self.record.locked():
            yield
            if self._has_result or (self._entries and not self._had_results):
                self._start()
                self._write_list(finish() if finish else self._layout)

    def add(
        self,
        query: Query,
        row: dict[str, Any],
        files: Mapping[str, bytes] | None = None,
        extra: Any = None,
    ) -> None:
        """Write a result's files, and then add its row to the list."""
        layout, files = self._layout, files or {}
        origin = self._slots[query.input], query.page, *self._inputs[query.input]
        entry = Entry(*origin, list(files), row, extra, self._folders[query.input])
        self._has_result = self._has_result or not entry.failed
        if not self._has_result:  # an error waits, so that errors alone replace nothing
            self._entries[query.input, query.page or 0] = entry
            return
        self._start()
        addition = layout.separator * self._has_rows + layout.row(row)
        self._body.update(addition)
        whole = self._body.copy()
        whole.update(layout.tail)
        self.record.announce({self._listing.name: whole.hexdigest()})
        with self._listing.open("r+b", buffering=0) as listing:
            listing.seek(self._length)
            self.record.write(files, {"entry": entry})
            listing.write(addition + layout.tail)
        self._length, self._has_rows = self._length + len(addition), True
        self._entries[query.input, query.page or 0] = entry

    def _start(self) -> None:
        """Clear away what this run replaces. That waits until it has a first result."""
        if not self._started:
            entries = [*(e for e in self._others if not e.is_listed), *self.entries()]
            notes: list[dict] = [
                {"settings": self._settings},
                *({"entry": entry} for entry in entries),
            ]
            if self.record.owns(self._listing.name):  # first, so that it never lists what is gone
                if self._lost_rows:
                    shutil.copyfile(self._listing, self._earlier_table)
                self._listing.unlink()
            kept = [*self.also_kept, *(name for entry in entries for name in entry.files)]
            self.record.restart(notes, kept, self.is_input)
            self._write_list(self._layout)

    def _write_list(self, layout: Layout) -> None:
        rows = [entry.row for entry in self.entries()]
        body = layout.body(rows)
        self.record.write({self._listing.name: body + layout.tail})
        self._started, self._has_rows = True, bool(rows)
        self._body, self._length = hashlib.sha256(body), len(body)


def _files(entries: Iterable[Entry]) -> str:
    return some_of(dict.fromkeys(entry.row["file"] for entry in entries), 3)
