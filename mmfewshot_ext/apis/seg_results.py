"""One query's segmentation, and the folder that a run's results are written to."""

import io
import re
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePath, PurePosixPath
from typing import Any

import cv2
import numpy as np
from PIL import Image

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.io.decoding import decode
from mmfewshot_ext.io.files import PathLike
from mmfewshot_ext.io.inputs import check_outputs, fold
from mmfewshot_ext.io.queries import Queries, Query
from mmfewshot_ext.io.record import RECORD, Record
from mmfewshot_ext.io.results import Results
from mmfewshot_ext.io.tables import json_layout
from mmfewshot_ext.visualization.drawing import PALETTE, overlay

from .background import in_background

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
    """

    name: str
    labels: np.ndarray | None = None
    confidences: dict[str, float] = field(default_factory=dict)
    preview: np.ndarray | None = None
    error: str | None = None
    page: int | None = None
    reused: bool = False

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
    """

    def __init__(
        self,
        folder: PathLike,
        queries: Queries,
        inputs: Iterable[object] = (),
        overlays: bool = True,
        overwrite: bool = False,
    ):
        self.folder, self._queries, self._overlays = Path(folder), queries, overlays
        self._stems = output_stems(queries)
        if self.folder.exists() and not self.folder.is_dir():
            raise FewShotError(f"The output {self.folder} is a file, not a folder")
        record, names = Record(self.folder / RECORD), list(self._planned_names())
        inputs = [*queries.paths, *inputs]
        check_outputs([self.folder / name for name in (*names, SUMMARY)], inputs)
        record.check(names)
        self.results = Results(
            self.folder / SUMMARY, record, queries, self._stems, overwrite, inputs
        )

    def _names(self, index: int, page: int | None) -> list[str]:
        """An image's overlay, if it gets one, and its label map."""
        stem = self._stems[index] + ("" if page is None else f"/{page:05}")
        return [f"{OVERLAYS}/{stem}.jpg"] * self._overlays + [f"{stem}.png"]

    def _planned_names(self) -> Iterator[str]:
        for index in range(len(self._stems)):
            for name in self._names(index, 1 if index in self._queries.pages else None):
                yield name
                if index in self._queries.pages:  # whichever other pages' files are there now
                    first = PurePosixPath(name)
                    for path in (self.folder / first.parent).glob(f"*{first.suffix}"):
                        if re.fullmatch(r"\d{5,}", path.stem):
                            yield str(first.with_name(path.name))

    def plan(self, settings: str, classes: dict[int, str], about: dict[str, Any]) -> None:
        """Say what this run is. That decides which earlier results stay.

        Args:
            settings: See :meth:`Results.plan`.
            classes: Each class's name, by its label.
            about: What the summary says of the run, before its classes and images.
        """
        self._classes = classes
        legend = [
            {"label": label, "name": name, "colour": f"#{PALETTE[label].tobytes().hex()}"}
            for label, name in classes.items()
        ]
        left_out = {reason: len(names) for reason, names in self._queries.left_out.items()}
        self._about = {**about, "classes": legend, "left_out": left_out}
        layout = json_layout({**self._about, "finished": False}, "images")
        self.results.plan(f"{settings} overlays={self._overlays}", layout)

    def earlier(self, query: Query) -> Segmentation:
        """Read back a result that :meth:`Results.earlier` knows of."""
        entry = self.results.earlier(query)
        assert entry is not None
        path = self.folder / entry.row["mask"]
        labels = decode(path, str(path)).pixels[..., 0].copy()
        return Segmentation(query.file, labels, entry.extra, reused=True)

    def write(
        self, results: Iterable[tuple[Query, Segmentation]]
    ) -> Generator[Segmentation, None, None]:
        """Pass each result on once it is written. The summary lists those, however this ends."""
        with self.results.writing(json_layout({**self._about, "finished": True}, "images")):
            yield from in_background(lambda pair: self._write(*pair), results)

    def _write(self, query: Query, result: Segmentation) -> Segmentation:
        row: dict[str, Any] = {"file": query.file} | ({"page": query.page} if query.page else {})
        if result.labels is None:
            self.results.add(query, row | {"error": result.error})
        elif not result.reused:
            image, buffer = Image.fromarray(result.labels), io.BytesIO()
            image.putpalette(PALETTE.tobytes())
            image.save(buffer, "PNG", compress_level=1)
            *overlays, mask = self._names(query.input, query.page)
            files = {name: cv2.imencode(".jpg", result.overlay())[1].tobytes() for name in overlays}
            counts = image.histogram()
            row |= {
                "mask": mask,
                "width": image.width,
                "height": image.height,
                "confidences": {name: round(c, 4) for name, c in result.confidences.items()},
                "areas": {name: counts[label] for label, name in self._classes.items()},
            }
            self.results.add(query, row, files | {mask: buffer.getvalue()}, result.confidences)
        return result
