"""One query's segmentation, and the folder that a run's results are written to."""

import contextlib
import io
import json
import re
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePath, PurePosixPath
from typing import Any

import cv2
import numpy as np
from PIL import Image

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.io.annotations.result_maps import PALETTE, colour_of
from mmfewshot_ext.io.files import PathLike
from mmfewshot_ext.io.inputs import check_outputs, fold
from mmfewshot_ext.io.record import RECORD, Record
from mmfewshot_ext.io.tables import Layout, json_layout
from mmfewshot_ext.labelling.background import in_background
from mmfewshot_ext.labelling.output.results import Results
from mmfewshot_ext.labelling.queries import Queries, Query
from mmfewshot_ext.visualization.drawing import overlay

from .exports import formats as exports
from .exports.earlier import review_exports
from .labelling_order import pack
from .measures import Ruler
from .remembered_measures import read_labels
from .tables import ANSWER_FILES, Answers, descriptor_in, stem_of

SUMMARY = "summary.json"
OVERLAYS = "vis"


@dataclass
class Segmentation:
    """A query's result, or the ``error`` that kept it from having one.

    Attributes:
        name: The query's path, or its place among the inputs.
        labels: H x W ``uint8`` at the upright original size. 0 is the background.
        confidences: By class name, in 0-1, that the class is there at all.
        preview: The query in BGR, shrunk, if overlays were asked for.
        page: The page or frame, from 1, if the query is part of a stack or a video.
        reused: The result was in the output folder already, so the model did not run.
        uncertainty: From 0 to 1, how unsure the model is of the mask, if it can say.
        descriptor: A vector that is alike for images that look alike, if the model gives one.
        ious: By class name, the IoU with the truth in percent, if the image has a true mask.
        ruler: How :meth:`objects` splits and measures.
    """

    name: str
    labels: np.ndarray | None = None
    confidences: dict[str, float] = field(default_factory=dict)
    preview: np.ndarray | None = None
    error: str | None = None
    page: int | None = None
    reused: bool = False
    uncertainty: float | None = None
    descriptor: np.ndarray | None = field(default=None, repr=False)
    ious: dict[str, float] | None = None
    ruler: Ruler | None = field(default=None, repr=False)

    def objects(self) -> list[dict[str, Any]]:
        """Each object's class and measures, under the names of the columns of ``objects.csv``."""
        assert self.ruler is not None and self.labels is not None
        return [row for _, row in self.ruler.objects(self.labels)]

    def overlay(self) -> np.ndarray:
        """The labels drawn over the preview, in BGR."""
        assert self.preview is not None and self.labels is not None
        return overlay(self.preview, self.labels)


def output_stems(queries: Queries) -> list[str]:
    """Where each input's results go in the folder, without a suffix.

    That is the input's place under its folder of queries, with -2, -3, ... if an earlier input has
    the name in any letter case. A stack's name is a folder for its pages, so it also gives way to
    a sub-folder of the queries.
    """
    stems = []
    for index, (source, _, place, _) in enumerate(queries.inputs):
        name = PurePath(source.name if isinstance(source, Path) else f"{index:08}")
        stems.append(((place or name).parent / name.stem).as_posix())
    folders = {fold(str(parent)) for stem in stems for parent in PurePosixPath(stem).parents}
    taken, last = set(map(fold, stems)) | folders, dict[str, int]()
    for index, stem in enumerate(stems):
        key = fold(stem)
        if key in last or (index in queries.pages and key in folders):
            while fold(stems[index]) in taken:
                last[key] = last.get(key, 1) + 1
                stems[index] = f"{stem}-{last[key]}"
            taken.add(fold(stems[index]))
        last.setdefault(key, 1)
    return stems


class ResultFolder:
    """The output of ``segment``. Creating it checks the folder, and writes nothing.

    Args:
        folder: Where the results go.
        queries: The images to segment.
        inputs: Other files of the run, which no result may replace.
        overlays: Write an overlay for each image.
        overwrite: See :class:`Results`.
        export: The names of the formats to export.
    """

    def __init__(
        self,
        folder: PathLike,
        queries: Queries,
        inputs: Iterable[object] = (),
        overlays: bool = True,
        overwrite: bool = False,
        export: str | Iterable[str] | None = None,
    ):
        self.folder, self._queries, self._overlays = Path(folder), queries, overlays
        self._stems, self._exporters = output_stems(queries), exports.exporters_for(export)
        if self.folder.exists() and not self.folder.is_dir():
            raise FewShotError(f"The output {self.folder} is a file, not a folder")
        self._patterns = [f"{OVERLAYS}/{{}}.jpg"] * overlays + ["{}.png"]
        exported = [pattern for each in self._exporters for pattern in each.files]
        if exported:
            exported.append(exports.PICTURE)
            if any(fold(stem).startswith(f"{exports.FOLDER}/") for stem in self._stems):
                raise FewShotError(
                    f"The results of the queries' folder {exports.FOLDER} would be mixed with the "
                    "exports: rename that folder"
                )
        planned = self._planned_names([*self._patterns, *exported])
        record, names = Record(self.folder / RECORD), [*dict.fromkeys(planned), *ANSWER_FILES]
        inputs = [*queries.paths, *inputs]
        check_outputs([self.folder / name for name in (*names, SUMMARY)], inputs)
        record.check(names)
        self.results = Results(
            self.folder / SUMMARY, record, queries, self._stems, overwrite, inputs
        )
        others = [stem_of(entry.slot, entry.page) for entry in self.results.entries()]
        record.check(
            pattern.format(stem) for stem in others for pattern in exported if "{}" in pattern
        )

    def _planned_names(self, patterns: list[str]) -> Iterator[str]:
        for index, slot in enumerate(self._stems):
            for pattern in patterns:
                is_stack = index in self._queries.pages and "{}" in pattern
                yield (name := pattern.format(stem_of(slot, 1 if is_stack else None)))
                if is_stack:  # whichever other pages' files are there now
                    first = PurePosixPath(name)
                    for path in (self.folder / first.parent).glob(f"*{first.suffix}"):
                        if re.fullmatch(r"\d{5,}", path.stem):
                            yield str(first.with_name(path.name))

    def plan(self, settings: str, about: dict[str, Any], answers: Answers) -> None:
        """Say what this run is. That decides which earlier results stay.

        Args:
            settings: See :meth:`Results.plan`.
            about: What the summary says of the run, before its classes and images.
            answers: What to make of all the label maps at the end.
        """
        self._answers, self._classes = answers, answers.support.classes
        legend = [
            {"label": label, "name": name, "colour": colour_of(label)}
            for label, name in self._classes.items()
        ]
        left_out = {reason: len(names) for reason, names in self._queries.left_out.items()}
        self._about = {**about, "classes": legend, "left_out": left_out}
        self._about["check"] = answers.support.check
        layout = json_layout({**self._about, "finished": False}, "images")
        self.results.plan(f"{settings} overlays={self._overlays}", layout)
        self.results.also_kept, self._notes = review_exports(self.results, self._exporters)
        with contextlib.suppress(FileNotFoundError, ValueError):  # no run has finished here yet
            self._notes += answers.changes_from(json.loads((self.folder / SUMMARY).read_bytes()))

    def earlier(self, query: Query) -> Segmentation:
        """Read back a result that :meth:`Results.earlier` knows of."""
        entry = self.results.earlier(query)
        assert entry is not None
        labels = read_labels(self.folder / entry.row["mask"])
        result = Segmentation(query.file, labels, entry.extra["confidences"], reused=True)
        result.uncertainty, result.descriptor = entry.row.get("uncertainty"), descriptor_in(entry)
        return result

    def write(
        self, results: Iterable[tuple[Query, Segmentation]]
    ) -> Generator[Segmentation, None, None]:
        """Pass each result on once it is written. The summary lists those, however this ends."""
        with self.results.writing(self._finish):
            yield from in_background(lambda pair: self._write(*pair), results)

    def _finish(self) -> Layout:
        found = self._answers.write(self.results, self._exporters, self._queries.bands, self._notes)
        return json_layout({**self._about, **found, "finished": True}, "images")

    def _write(self, query: Query, result: Segmentation) -> Segmentation:
        row: dict[str, Any] = {"file": query.file} | ({"page": query.page} if query.page else {})
        if result.labels is None:
            self.results.add(query, row | {"error": result.error})
        elif not result.reused:
            image, buffer = Image.fromarray(result.labels), io.BytesIO()
            image.putpalette(PALETTE.tobytes())
            image.save(buffer, "PNG", compress_level=1)
            stem = stem_of(self._stems[query.input], query.page)
            *overlays, mask = (pattern.format(stem) for pattern in self._patterns)
            files = {name: cv2.imencode(".jpg", result.overlay())[1].tobytes() for name in overlays}
            counts = image.histogram()
            row |= {
                "mask": mask,
                "width": image.width,
                "height": image.height,
                "confidences": {name: round(c, 4) for name, c in result.confidences.items()},
                "areas": {name: counts[label] for label, name in self._classes.items()},
            }
            extra: dict[str, Any] = {"confidences": result.confidences}
            if result.uncertainty is not None:
                row["uncertainty"] = round(result.uncertainty, 4)
            if result.descriptor is not None:
                extra["descriptor"] = pack(result.descriptor)
            self.results.add(query, row, files | {mask: buffer.getvalue()}, extra)
        return result
