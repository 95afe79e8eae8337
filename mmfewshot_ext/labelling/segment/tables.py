"""From a folder's label maps to its tables, exports and report.

These are made in one pass at the end of a run, from the label maps as they were written. A run
that is taken up again, or that changes only its units or exports, thus needs no more of the model.
"""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mmfewshot_ext.io.inputs import LeftOut
from mmfewshot_ext.io.tables import csv_writer
from mmfewshot_ext.labelling.identity import KnownImages
from mmfewshot_ext.labelling.output.journal import Journal
from mmfewshot_ext.labelling.output.saved_result import SavedResult
from mmfewshot_ext.labelling.progress import progress
from mmfewshot_ext.labelling.support import Support

from . import measures
from .exports.formats import Exporter
from .exports.writing import Exports
from .labelling_order import labelling_order, unlike_examples, unpack
from .learning import DESCRIPTORS
from .mask_scores import mean_iou
from .remembered_measures import Measured
from .report import Card, report
from .result import read_labels
from .truth import TruthScore

IMAGES, OBJECTS, REPORT = ANSWER_FILES = ("images.csv", "objects.csv", "report.html")
IMAGE_COLUMNS = ("file", "class", "count", "area", "confidence")
SUGGESTIONS = 3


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
    truth: TruthScore | None
    measured: Measured

    def write(
        self, journal: Journal, exporters: Sequence[type[Exporter]], notes: list[str]
    ) -> dict[str, Any]:
        """Write the files about all of a folder's results, holding one image's at a time.

        Returns:
            What the summary says of all the images together, with ``notes`` among its own.
        """
        files, results, classes = journal.files, journal.results(), self.support.classes
        left_out, examples, cards = LeftOut(), KnownImages(self.support.stamps), []
        with contextlib.ExitStack() as stack:
            add_image, add_object = self._open_tables(journal, stack)
            exports = Exports(journal, exporters, classes, left_out, stack)
            for result in progress(results, "Measuring"):
                place = {"file": result.file, "page": result.page}
                if result.error:
                    add_image(place | {"error": result.error})
                elif not files.owns(result.files[-1]):
                    left_out.add("its label map was changed or deleted", result.title)
                else:
                    path, counts = files.folder / result.files[-1], Counter[str]()
                    if exporters:
                        rows = exports.add(result, self.ruler.objects(read_labels(path)))
                    else:
                        rows = self.measured.rows(path, self.ruler)
                    for row in rows:
                        add_object(place | row)
                        counts[row["class"]] += 1
                    for row in self._image_rows(result, counts):
                        add_image(place | row)
                    is_example = result.values.get("is_example") or examples.has(result.content)
                    cards.append((self._card(result, counts, is_example), result))
        ordered, advice = self._in_order(cards)
        notes = [*journal.notes, *left_out.lines("the results"), *notes]
        found = self._summary(ordered) | {"notes": notes} | advice
        errors = [result.error for result in results if result.error]
        with files.open(REPORT) as file:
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

    def _open_tables(self, journal: Journal, stack: contextlib.ExitStack) -> Iterator[Callable]:
        """What adds a row to the table of images, and to that of objects."""
        results = journal.results()
        tables = {IMAGES: [*IMAGE_COLUMNS], OBJECTS: ["file", *measures.COLUMNS]}
        if any(result.page for result in results):
            tables = {name: [*columns, "page"] for name, columns in tables.items()}
        if self.truth:
            tables[IMAGES].append("iou")
        if any(result.error for result in results):
            tables[IMAGES].append("error")
        texts = [*self.support.classes.values(), *(result.file for result in results)]
        for name, columns in tables.items():
            yield csv_writer(stack.enter_context(journal.files.open(name)), columns, texts)

    def _image_rows(self, result: SavedResult, counts: Counter[str]) -> Iterator[dict[str, Any]]:
        overlaps = self.truth.overlaps.get(result.title, {}) if self.truth else {}
        for label, name in self.support.classes.items():
            yield {
                "class": name,
                "count": counts[name],
                "area": self.ruler.area(result.values["areas"][name]),
                "confidence": round(result.values["confidences"][name], 4),
                "iou": overlaps[label].iou if label in overlaps else None,
            }

    def _card(self, result: SavedResult, counts: Counter[str], is_example: bool) -> Card:
        return Card(
            name=result.title,
            picture=result.files[0],  # the overlay, or else the label map
            counts=counts,
            pixels={name: result.values["areas"][name] for name in counts},
            uncertainty=result.values.get("uncertainty"),
            iou=mean_iou(self.truth.overlaps.get(result.title, {})) if self.truth else None,
            is_example=is_example,
        )

    def _in_order(
        self, cards: list[tuple[Card, SavedResult]]
    ) -> tuple[list[Card], dict[str, list[str]]]:
        """The cards with the examples last, and what the images' descriptors add to the summary."""
        new = [(card, result) for card, result in cards if not card.is_example]
        examples = [card for card, _ in cards if card.is_example]
        if not new or DESCRIPTORS not in self.support.shared:
            return [card for card, _ in new] + examples, {"label_next": [], "unlike_examples": []}
        images = np.array([unpack(result.values["descriptor"]) for _, result in new])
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
