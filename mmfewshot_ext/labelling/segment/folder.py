"""The folder that ``segment`` writes its results to."""

import contextlib
import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any, NamedTuple

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.io.annotations.result_maps import colour_of
from mmfewshot_ext.io.inputs import check_outputs, comparable, identity
from mmfewshot_ext.io.own_files import RECORD, OwnFiles
from mmfewshot_ext.io.tables import json_rows
from mmfewshot_ext.labelling.identity import KnownImages
from mmfewshot_ext.labelling.output.earlier import EarlierResults
from mmfewshot_ext.labelling.output.journal import Journal
from mmfewshot_ext.labelling.output.names import stack_of, stem_of
from mmfewshot_ext.labelling.output.saved_result import SavedResult
from mmfewshot_ext.labelling.queries import Queries, Query

from .exports import formats
from .exports.earlier import review_exports
from .labelling_order import pack
from .result import PARTS_SUFFIX, ROWS_SUFFIX, Segmentation, areas_of, encode_file
from .saved_images import SavedImages
from .tables import ANSWER_FILES, Answers, drawing_of

if TYPE_CHECKING:
    from .job import SegmentOptions

SUMMARY = "summary.json"
PARTS = f"{RECORD}.objects/{{}}{PARTS_SUFFIX}"
ROWS = f"{RECORD}.objects/{{}}{ROWS_SUFFIX}"
LABEL_MAP, PLACED_MAP, OVERLAY = "{}.png", "{}.tif", "vis/{}.jpg"


class CheckedFolder(NamedTuple):
    """A folder that a run may write to.

    Attributes:
        earlier: What it holds.
        patterns: The files of each result, in which ``{}`` stands for its stem.
        exporters: The formats to export.
        inputs: The identities of the files that the run reads.
        corrected: The results whose label maps the user has changed, by input and page.
    """

    earlier: EarlierResults
    patterns: list[str]
    exporters: Sequence[type[formats.Exporter]]
    inputs: set[object]
    corrected: dict[tuple[int, int], SavedResult]


def check_folder(
    queries: Queries, files_read: Iterable[Path], options: "SegmentOptions"
) -> CheckedFolder | None:
    """Refuse an ``out_dir`` in which a result would replace a file that is not ours."""
    if not options.out_dir:
        return None
    folder, exporters = Path(options.out_dir), formats.exporters_for(options.export)
    if folder.exists() and not folder.is_dir():
        raise FewShotError(f"The output {folder} is a file, not a folder")
    files, inputs = OwnFiles(folder / RECORD), [*queries.paths, *files_read]
    earlier = EarlierResults(folder / SUMMARY, files, queries, options.overwrite, is_folder=True)
    patterns = [OVERLAY, LABEL_MAP] if options.overlays else [LABEL_MAP]
    exported = [pattern for exporter in exporters for pattern in exporter.files]
    if exported:
        exported.append(formats.PICTURE)
        if any(comparable(name).startswith(f"{formats.FOLDER}/") for name in earlier.names):
            raise FewShotError(
                f"The results of the queries' folder {formats.FOLDER} would be mixed with the "
                "exports: rename that folder"
            )
    planned = [*_planned_files(earlier, [*patterns, *exported]), *ANSWER_FILES, SUMMARY]
    others = [stem_of(result.name, result.page) for result in earlier.others if result.is_listed]
    planned += [pattern.format(stem) for stem in others for pattern in exported]
    planned += formats.check_yolo_labels(planned)
    corrected = _find_corrected(earlier)
    left_alone = {result.files[-1] for result in corrected.values()}
    planned = [name for name in planned if name not in left_alone]
    check_outputs([folder / name for name in dict.fromkeys(planned)], inputs)
    files.check(dict.fromkeys(planned))
    return CheckedFolder(earlier, patterns, exporters, set(map(identity, inputs)), corrected)


def _find_corrected(earlier: EarlierResults) -> dict[tuple[int, int], SavedResult]:
    corrected, files, queries = {}, earlier.files, earlier.queries
    for place, pages in earlier.own.items():
        for page in pages:
            is_changed = (files.folder / page.files[-1]).is_file() and not files.owns(
                page.files[-1]
            )
            if is_changed and page.content == queries.content(queries.inputs[place]):
                corrected[place, page.page or 0] = page
    return corrected


def _patterns_for(file: str, queries: Queries, patterns: list[str]) -> list[str]:
    return [PLACED_MAP, *patterns] if file in queries.maps else patterns


def _planned_files(earlier: EarlierResults, patterns: list[str]) -> Iterator[str]:
    for found, name in zip(earlier.queries.inputs, earlier.names, strict=True):
        for pattern in _patterns_for(found.name, earlier.queries, patterns):
            is_stack = found.name in earlier.queries.pages and "{}" in pattern
            first = PurePosixPath(pattern.format(stem_of(name, 1 if is_stack else None)))
            yield str(first)
            if is_stack:  # whichever other pages' files are there now
                for path in (earlier.files.folder / first.parent).glob(f"*{first.suffix}"):
                    if stack_of(f"{name}/{path.stem}"):
                        yield str(first.with_name(path.name))


class ResultFolder:
    """Takes one run's results. Creating it decides which earlier ones stay, and writes nothing.

    Args:
        checked: From :func:`check_folder`.
        settings: See :class:`Journal`.
        about: What the summary says of the run, before its classes and images.
        answers: What to make of all the label maps at the end.
    """

    def __init__(
        self,
        checked: CheckedFolder,
        settings: Sequence[str],
        about: dict[str, Any],
        answers: Answers,
    ):
        support = answers.support
        self._checked, self._answers, self._classes = checked, answers, support.classes
        self._queries, self._examples = checked.earlier.queries, KnownImages(support.stamps)
        legend = [
            {"label": label, "name": name, "colour": colour_of(label)}
            for label, name in support.classes.items()
        ]
        left_out = {reason: len(names) for reason, names in self._queries.left_out.items()}
        self._about = {**about, "classes": legend, "left_out": left_out, "check": support.check}

        def is_input(path: Path) -> bool:
            return identity(path) in checked.inputs

        kept, self._notes = review_exports(checked.earlier.files, checked.exporters, is_input)
        self.journal = Journal(
            checked.earlier, settings, self._render, is_input, kept, checked.corrected
        )
        for result in checked.corrected.values():
            if list(result.values["areas"]) != list(support.classes.values()):
                self.journal.files.check(result.files[-1:])  # its labels mean other classes
        self.saved = SavedImages(self.journal, support, answers.ruler)
        with contextlib.suppress(FileNotFoundError, ValueError):  # no run has finished here yet
            last_summary = json.loads(checked.earlier.listing.read_bytes())
            self._notes += self._answers.changes_from(last_summary)

    def add(self, query: Query, result: Segmentation) -> None:
        """Write a result unless it is there already. One that cannot be written gets an error."""
        if result.labels is not None and query.picture and not self.journal.has(query):
            stem = stem_of(self._checked.earlier.names[query.input], query.page)
            patterns = _patterns_for(query.file, self._queries, self._checked.patterns)
            patterns = [ROWS, *patterns]  # so that a run that goes on need not measure it again
            if result.parts is not None:
                patterns = [PARTS, *patterns]
            names = [pattern.format(stem) for pattern in patterns]
            files = {name: encode_file(result, query.picture, name) for name in names}
            if error := self.journal.add(query, self._values(query, result), files):
                result.labels, result.error = None, error
        if result.labels is None and result.error:
            self.journal.add_error(query, result.error)

    def _values(self, query: Query, result: Segmentation) -> dict[str, Any]:
        assert result.labels is not None and result.ruler is not None
        found = self._queries.inputs[query.input]
        values = {
            "width": result.labels.shape[1],
            "height": result.labels.shape[0],
            "confidences": result.confidences,
            "areas": areas_of(result.labels, self._classes),
            "is_example": self._examples.has(self._queries.content(found), found.source),
        }
        values["drawn"] = drawing_of(result.ruler)
        if result.is_given:
            values["is_given"] = True
        if query.picture:
            values["bands"] = query.picture.bands
        if query.picture and query.picture.pixel_size:
            values["pixel_size"] = query.picture.pixel_size
        if result.uncertainty is not None:
            values["uncertainty"] = round(result.uncertainty, 4)
        if result.descriptor is not None:
            values["descriptor"] = pack(result.descriptor)
        return values

    def finish(self) -> dict[str, Any]:
        """Write the tables, the exports and the report, and return what the summary gains."""
        if not self.journal.start():
            return {}
        found = self._answers.write(self.journal, self.saved, self._checked.exporters, self._notes)
        self.journal.write_listing(self._render(self.journal.results(), found))
        return found | {"notes": found["notes"] + self.journal.news}

    def _render(self, results: list[SavedResult], found: dict[str, Any] | None = None) -> bytes:
        around = {**self._about, **(found or {}), "finished": found is not None}
        return json_rows(map(_summary_row, results), around, "images")


def _summary_row(result: SavedResult) -> dict[str, Any]:
    row: dict[str, Any] = {"file": result.file}
    if result.page:
        row["page"] = result.page
    if result.error:
        return row | {"error": result.error}
    row["mask"] = result.files[-1]
    shown = "width", "height", "confidences", "areas", "uncertainty"
    row |= {key: result.values[key] for key in shown if key in result.values}
    if (size := result.values.get("pixel_size")) and size[2] != "px":
        row["pixel_size"], row["unit"] = size[:2], size[2]
    return row | {"confidences": {name: round(c, 4) for name, c in row["confidences"].items()}}
