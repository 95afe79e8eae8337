"""From a folder's label maps to its tables, exports and report.

These are made in one pass at the end of a run, from the label maps as they were written. A run
that is taken up again, or that changes only its units or exports, thus needs no more of the model.
"""

import contextlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mmfewshot_ext.errors import some_of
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
from .mask_scores import Overlaps, mean_iou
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
            exports = Exports(journal, exporters, self.support, left_out, stack)
            for result in progress(results, "Measuring"):
                place = {"file": result.file, "page": result.page}
                if result.error:
                    add_image(place | {"error": result.error})
                elif not files.owns(result.files[-1]):
                    left_out.add("its label map was changed or deleted", result.title)
                else:
                    path, counts = files.folder / result.files[-1], Counter[str]()
                    ruler = self._ruler_for(result)
                    if exporters:
                        rows = exports.add(result, ruler.objects(read_labels(path)))
                    else:
                        rows = self.measured.rows(path, ruler)
                    for row in rows:
                        add_object(place | row)
                        counts[row["class"]] += 1
                    overlaps = {}
                    if self.truth and journal.is_of_this_run(result):
                        overlaps = self.truth.overlaps.get(result.title, {})
                    for row in self._image_rows(result, counts, overlaps):
                        add_image(place | row)
                    is_example = result.values.get("is_example") or examples.has(result.content)
                    cards.append((self._card(result, counts, overlaps, is_example), result))
        ordered, advice = self._in_order(cards)
        notes = [*self._on_units(results), *exports.notes(), *notes]
        notes = [*journal.notes, *left_out.lines("the results"), *notes]
        found = self._summary(ordered) | {"notes": notes} | advice
        errors = [result.error for result in results if result.error]
        with files.open(REPORT) as file:
            for part in report(classes, self.support.check, found, ordered, errors):
                file.write(part.encode(errors="backslashreplace"))
        return found

    def changes_from(self, summary: Mapping[str, Any]) -> list[str]:
        """Sentences on how this run's tables differ from those of an earlier run's summary."""
        now, lines = self._given_sides(), []
        if (before := summary.get("pixel_size", now)) != now:
            old, new = (
                "--pixel-size " + " ".join(f"{side:g}" for side in np.ravel(size))
                if size
                else "pixels, or what each file states"
                for size in (before, now)
            )
            lines.append(f"The unit of all rows in the tables has changed from {old} to {new}")
        if "truth" in summary and not self.truth:
            lines.append("The tables no longer have a column iou: add --truth to score them again")
        return lines

    def _given_sides(self) -> float | list[float] | None:
        """The option ``pixel_size``, as the summary has it."""
        size = self.ruler.given_size
        return size and (size.width if size.width == size.height else [size.width, size.height])

    def _ruler_for(self, result: SavedResult) -> measures.Ruler:
        return self.ruler.for_image(result.values.get("pixel_size"))

    def _on_units(self, results: list[SavedResult]) -> list[str]:
        """Sentences on the files whose own size of a pixel is not the one that is used."""
        files: dict[str, dict[str, None]] = {}
        for result in results:
            stated, given = self._ruler_for(result).stated_size, self.ruler.given_size
            if not stated:
                continue
            if stated.why_in_pixels and not given:
                text = f"Measured in pixels, since {stated.why_in_pixels}"
                files.setdefault(text, {})[result.file] = None
            elif given and not (
                stated.why_in_pixels or np.allclose(given[:2], stated[:2], 1e-3, 0)
            ):
                files.setdefault("--pixel-size overrides another size in", {})[
                    f"{result.file} ({stated.width:g} by {stated.height:g} {stated.unit})"
                ] = None
        return [f"{text}: {some_of(names, 3)}" for text, names in files.items()]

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
        texts += {self._ruler_for(result).pixel.unit for result in results}
        for name, columns in tables.items():
            yield csv_writer(
                stack.enter_context(journal.files.open(name)), [*columns, "unit"], texts
            )

    def _image_rows(
        self, result: SavedResult, counts: Counter[str], overlaps: Overlaps
    ) -> Iterator[dict[str, Any]]:
        for label, name in self.support.classes.items():
            yield {
                "class": name,
                "count": counts[name],
                "area": self._ruler_for(result).area(result.values["areas"][name]),
                "unit": self._ruler_for(result).pixel.unit,
                "confidence": round(result.values["confidences"][name], 4),
                "iou": overlaps[label].iou if label in overlaps else None,
            }

    def _card(
        self, result: SavedResult, counts: Counter[str], overlaps: Overlaps, is_example: bool
    ) -> Card:
        ruler = self._ruler_for(result)
        return Card(
            name=result.title,
            picture=result.files[0],  # the overlay, or else the label map
            counts=counts,
            areas={name: ruler.area(result.values["areas"][name]) for name in counts},
            unit=ruler.pixel.unit,
            uncertainty=result.values.get("uncertainty"),
            iou=mean_iou(overlaps),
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
        units = list(dict.fromkeys(card.unit for card in cards)) or [self.ruler.pixel.unit]
        totals = {}
        for label, name in self.support.classes.items():
            areas = {
                unit: _total(card.areas.get(name, 0) for card in cards if card.unit == unit)
                for unit in units
            }
            totals[name] = {
                "images": sum(name in card.counts for card in cards),
                "count": sum(card.counts.get(name, 0) for card in cards),
                "area": areas[units[0]] if len(units) == 1 else None,
                "areas": areas,
                "split": label in self.ruler.necks,
            }
        return {
            **({"truth": self.truth.summary()} if self.truth else {}),
            "pixel_size": self._given_sides(),
            "totals": totals,
        }


def _total(areas: Iterable[float]) -> float:
    """A sum without the noise of rounding. Pixels stay a whole number."""
    total = sum(areas)
    return total if isinstance(total, int) else float(f"{total:.12g}")
