"""From a folder's label maps to its tables, exports and report.

These are made in one pass at the end of a run, from the label maps as they were written. A run
that is taken up again, or that changes only its units or exports, thus needs no more of the model.
"""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from mmfewshot_ext.io.images import Bands
from mmfewshot_ext.io.inputs import LeftOut
from mmfewshot_ext.io.record import Record
from mmfewshot_ext.io.tables import csv_layout
from mmfewshot_ext.labelling.identity import KnownImages
from mmfewshot_ext.labelling.output.entry import Entry
from mmfewshot_ext.labelling.output.results import Results
from mmfewshot_ext.labelling.progress import progress
from mmfewshot_ext.labelling.queries import Query
from mmfewshot_ext.labelling.support import Support

from . import measures
from .exports.formats import Exported, Exporter
from .exports.outlines import Outline
from .exports.pictures import ExportImages
from .labelling_order import labelling_order, unlike_examples, unpack
from .learning import DESCRIPTORS
from .mask_scores import mean_iou
from .remembered_measures import Measured, read_labels
from .report.page import Card, report
from .truth import TruthScore

IMAGES, OBJECTS, REPORT = ANSWER_FILES = ("images.csv", "objects.csv", "report.html")
IMAGE_COLUMNS = ("file", "class", "count", "area", "confidence")
SUGGESTIONS = 3

AddRow = Callable[[Mapping[str, Any]], object]


def stem_of(slot: str, page: int | None) -> str:
    """The name of an image's results in their folder, without a suffix."""
    return slot if page is None else f"{slot}/{page:05}"


def descriptor_in(entry: Entry) -> np.ndarray | None:
    """The descriptor of a result's image, if the model gave one."""
    return unpack(entry.extra["descriptor"]) if "descriptor" in entry.extra else None


@dataclass
class Answers:
    """What a run makes of its label maps.

    Attributes:
        support: The run's examples.
        ruler: How objects are split and measured.
        truth: The scores of this run's queries, if there are true masks.
        measured: The measures that earlier calls have taken.
    """

    support: Support
    ruler: measures.Ruler
    truth: TruthScore | None = None
    measured: Measured = field(default_factory=Measured)

    def write(
        self, results: Results, exporters: Sequence[type[Exporter]], bands: Bands, notes: list[str]
    ) -> dict[str, Any]:
        """Write the files about all of a folder's results, holding one image's at a time.

        Args:
            results: The folder's results.
            exporters: The formats to export.
            bands: The bands that the queries were read with.
            notes: Further sentences for the summary and the report.

        Returns:
            What the summary says of all the images together.
        """
        record, entries, classes = results.record, results.entries(), self.support.classes
        left_out, examples, cards = LeftOut(), KnownImages(self.support.stamps), []
        with contextlib.ExitStack() as stack:
            add_image, add_object = (stack.enter_context(t) for t in self._tables(record, entries))
            exports = [exporter(record, classes) for exporter in exporters]
            for export in exports:
                stack.enter_context(export.writing())
            images = ExportImages(results, bands, left_out)
            stack.callback(images.close)
            for entry in progress(entries, "Measuring"):
                if entry.failed:
                    add_image(entry.row)
                elif not record.owns(entry.row["mask"]):
                    left_out.add("its label map was changed or deleted", _name(entry))
                else:
                    path, counts = record.folder / entry.row["mask"], Counter[str]()
                    outlines: list[Outline] = []
                    for row in self._object_rows(path, outlines if exports else None):
                        add_object({"file": entry.row["file"], "page": entry.page, **row})
                        counts[row["class"]] += 1
                    for row in self._image_rows(entry, counts):
                        add_image(row)
                    card = self._card(entry, counts, results.source(entry) in examples)
                    cards.append((card, entry))
                    if exports:
                        stem = stem_of(entry.slot, entry.page)
                        name, picture = images.of(entry, stem)
                        size = entry.row["height"], entry.row["width"]
                        image = Exported(stem, name, size, outlines, picture)
                        for export in exports:
                            export.add(image)
        ordered, advice = self._in_order(cards)
        notes = [*results.notes(), *left_out.lines("the earlier results"), *notes]
        found = self._summary(ordered) | {"notes": notes} | advice
        errors = [entry.row["error"] for entry in entries if entry.failed]
        with record.open(REPORT) as file:
            for part in report(classes, self.support.check, found, ordered, errors):
                file.write(part.encode(errors="backslashreplace"))
        return found

    def changes_from(self, summary: Mapping[str, Any]) -> list[str]:
        """Sentences on how this run's tables differ from those of an earlier run's summary."""
        now, lines = self.ruler.pixel_size, []
        if (before := summary.get("pixel_size", now)) != now:
            old, new = (f"--pixel-size {size:g}" if size else "pixels" for size in (before, now))
            lines.append(f"The unit of all rows in the tables has changed from {old} to {new}")
        if "truth" in summary and not self.truth:
            lines.append("The tables no longer have a column iou: add --truth to score them again")
        return lines

    def _object_rows(self, path: Path, outlines: list[Outline] | None) -> Iterator[dict[str, Any]]:
        """The measures of a label map's objects. ``outlines`` receives theirs, if it is given."""
        if outlines is None:
            yield from self.measured.rows(path, self.ruler)
            return
        for each, row in self.ruler.objects(read_labels(path)):
            outlines.append(Outline(each))
            yield row

    def _tables(
        self, record: Record, entries: list[Entry]
    ) -> list[contextlib.AbstractContextManager[AddRow]]:
        """The tables of images and of objects. Each has only the further columns that it needs."""
        page = ["page"] * any(entry.page for entry in entries)
        iou, error = ["iou"] * bool(self.truth), ["error"] * any(e.failed for e in entries)
        texts = [*self.support.classes.values(), *(entry.row["file"] for entry in entries)]
        return [
            _table(record, IMAGES, [*IMAGE_COLUMNS, *page, *iou, *error], texts),
            _table(record, OBJECTS, ["file", *measures.COLUMNS, *page], texts),
        ]

    def _image_rows(self, entry: Entry, counts: Counter[str]) -> Iterator[dict[str, Any]]:
        overlaps = self.truth.overlaps.get(_name(entry), {}) if self.truth else {}
        for label, name in self.support.classes.items():
            yield {
                "file": entry.row["file"],
                "class": name,
                "count": counts[name],
                "area": self.ruler.area(entry.row["areas"][name]),
                "confidence": entry.row["confidences"][name],
                "page": entry.page,
                "iou": overlaps[label].iou if label in overlaps else None,
            }

    def _card(self, entry: Entry, counts: Counter[str], is_example: bool) -> Card:
        row = entry.row
        return Card(
            name=_name(entry),
            picture=entry.files[0],  # the overlay, or else the label map
            counts=counts,
            pixels={name: row["areas"][name] for name in counts},
            uncertainty=row.get("uncertainty"),
            iou=mean_iou(self.truth.overlaps.get(_name(entry), {})) if self.truth else None,
            is_example=is_example,
        )

    def _in_order(self, cards: list[tuple[Card, Entry]]) -> tuple[list[Card], dict[str, list[str]]]:
        """The cards with the examples last, and what the images' descriptors add to the summary."""
        new = [(card, entry) for card, entry in cards if not card.is_example]
        examples = [card for card, _ in cards if card.is_example]
        if not new or DESCRIPTORS not in self.support.shared:
            return [card for card, _ in new] + examples, {"label_next": [], "unlike_examples": []}
        images = np.array([descriptor_in(entry) for _, entry in new])
        known = self.support.shared[DESCRIPTORS].float().cpu().numpy()
        order, unlike = labelling_order(images, known), unlike_examples(images, known)
        ordered = [new[place][0]._replace(is_unlike=bool(unlike[place])) for place in order]
        return ordered + examples, {
            "label_next": [card.name for card in ordered[:SUGGESTIONS]],
            "unlike_examples": [card.name for card in ordered if card.is_unlike],
        }

    def _summary(self, cards: list[Card]) -> dict[str, Any]:
        totals = {
            name: {
                "images": sum(name in card.counts for card in cards),
                "count": sum(card.counts.get(name, 0) for card in cards),
                "area": self.ruler.area(sum(card.pixels.get(name, 0) for card in cards)),
                "split": label in self.ruler.necks,
            }
            for label, name in self.support.classes.items()
        }
        return {
            **({"truth": self.truth.summary()} if self.truth else {}),
            "pixel_size": self.ruler.pixel_size,
            "totals": totals,
        }


def _name(entry: Entry) -> str:
    return Query(0, entry.row["file"], entry.page).name


@contextlib.contextmanager
def _table(record: Record, name: str, columns: list[str], texts: list[str]) -> Iterator[AddRow]:
    layout = csv_layout(columns, texts)
    with record.open(name) as file:
        file.write(layout.head)
        yield lambda row: file.write(layout.row(row))
