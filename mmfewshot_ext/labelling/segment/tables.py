"""From a folder's label maps to its tables, exports and report.

These are made in one pass at the end of a run, from the label maps as they were written. A run
that is taken up again, or that changes only its units or exports, thus needs no more of the model.
"""

import contextlib
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.io.checksums import file_checksum
from mmfewshot_ext.io.inputs import LeftOut
from mmfewshot_ext.io.tables import csv_writer
from mmfewshot_ext.labelling.identity import KnownImages
from mmfewshot_ext.labelling.output.journal import Journal
from mmfewshot_ext.labelling.output.saved_result import SavedResult
from mmfewshot_ext.labelling.progress import progress
from mmfewshot_ext.labelling.support import Support
from mmfewshot_ext.visualization.drawing import shrink

from . import measures, units
from .exports.formats import Exporter
from .exports.writing import Exports
from .labelling_order import labelling_order, unlike_examples, unpack
from .learning import DESCRIPTORS
from .mask_scores import Overlaps, mean_iou
from .report import Card, report
from .result import ROWS_SUFFIX, Segmentation, areas_of, encode_file
from .saved_images import SavedImages
from .truth import TruthScore

IMAGES, OBJECTS, REPORT = ANSWER_FILES = ("images.csv", "objects.csv", "report.html")
IMAGE_COLUMNS = ("file", "class", "count", "area", "confidence")
SUGGESTIONS = 3

Row = dict[str, Any]


def drawing_of(ruler: measures.Ruler, corrected_checksum: str | None = None) -> str:
    """A text that differs whenever a result's overlay would."""
    least = ruler.min_area and (ruler.min_area, ruler.area(1))
    return repr((sorted(ruler.necks.items()), least, corrected_checksum))


@dataclass
class Answers:
    """What a run makes of its label maps.

    Attributes:
        support: The run's examples.
        ruler: How objects are split and measured.
        truth: The scores of this run's queries, if there are true masks.
    """

    support: Support
    ruler: measures.Ruler
    truth: TruthScore | None

    def write(
        self,
        journal: Journal,
        saved: SavedImages,
        exporters: Sequence[type[Exporter]],
        notes: list[str],
    ) -> dict[str, Any]:
        """Write the files about all of a folder's results, holding one image's at a time.

        Returns:
            What the summary says of all the images together, with ``notes`` among its own.
        """
        results, classes = journal.results(), self.support.classes
        left_out, examples, cards = LeftOut(), KnownImages(self.support.stamps), []
        with contextlib.ExitStack() as stack:
            add_image, add_object = self._open_tables(journal, saved, stack)
            exports = Exports(journal, exporters, saved, classes, left_out, stack)
            for result in progress(results, "Measuring"):
                place = {"file": result.file, "page": result.page}
                if result.error:
                    add_image(place | {"error": result.error})
                    continue
                try:
                    rows = self._measure(result, journal, saved, exports if exporters else None)
                except FewShotError as error:
                    left_out.add("its label map cannot be read", f"{result.title} ({error})")
                    continue
                areas = defaultdict(list)
                for row in rows:
                    add_object(place | row)
                    areas[row["class"]].append(row["area"])
                overlaps: Overlaps = {}
                if self.truth and journal.is_of_this_run(result):
                    overlaps = self.truth.overlaps.get(result.title, {})
                card = Card(
                    name=result.title,
                    picture=next(name for name in result.files if name.endswith((".jpg", ".png"))),
                    counts={name: len(own) for name, own in areas.items()},
                    areas={name: units.total_of(own) for name, own in areas.items()},
                    unit=saved.ruler(result).pixel.unit,
                    uncertainty=result.values.get("uncertainty"),
                    iou=mean_iou(overlaps),
                    is_example=result.values.get("is_example") or examples.has(result.content),
                    is_given="is_given" in result.values or saved.is_corrected(result),
                )
                for row in self._image_rows(result, card, overlaps):
                    add_image(place | row)
                cards.append((card, result))
        ordered, advice = self._in_order(cards)
        on_units = units.notes_on_units({result.file: saved.ruler(result) for result in results})
        notes = [
            *journal.notes,
            *left_out.lines("the results"),
            *on_units,
            *exports.notes(),
            *notes,
        ]
        found = self._summary(ordered) | {"notes": notes} | advice
        errors = [result.error for result in results if result.error]
        with journal.files.open(REPORT) as file:
            for part in report(classes, self.support.check, found, ordered, errors):
                file.write(part.encode(errors="backslashreplace"))
        return found

    def _measure(
        self, result: SavedResult, journal: Journal, saved: SavedImages, exports: Exports | None
    ) -> list[Row]:
        """The rows of a result's objects. Its exports and its overlay are brought up to date."""
        path, ruler = journal.files.folder / result.files[-1], saved.ruler(result)
        if not path.is_file():
            raise FewShotError("it was deleted")
        is_corrected = saved.is_corrected(result)
        drawing = drawing_of(ruler, file_checksum(path) if is_corrected else None)
        is_drawn = result.values.get("drawn") == drawing
        rows = saved.rows(result) if is_drawn and not is_corrected else None
        if rows is not None and not exports:
            return rows
        picture = saved.with_picture(result)[1]
        if picture and picture.pixel_size:  # which a corrected result of 0.2.0 lacks
            result.values["pixel_size"] = picture.pixel_size
        found = saved.read(result)
        assert found.labels is not None
        if picture:
            found.values = picture.values
            if picture.missing is not None:
                found.labels[picture.missing] = 0
        if exports:
            exports.add(result, found.counted)
        if not is_drawn or (rows is None and not is_corrected):
            result.values["areas"] = areas_of(found.labels, ruler.classes)
            if picture:
                result.values["drawn"], found.preview = drawing, shrink(picture.pixels)
                self._draw_again(result, found, picture, journal)
        return found.objects() if rows is None else rows

    @staticmethod
    def _draw_again(
        result: SavedResult, found: Segmentation, picture: Any, journal: Journal
    ) -> None:
        names = [name for name in result.files if name.endswith((".jpg", ".tif", ROWS_SUFFIX))]
        ours = filter(journal.files.owns, names)
        journal.update(result, {name: encode_file(found, picture, name) for name in ours})

    def changes_from(self, summary: Mapping[str, Any]) -> list[str]:
        """Sentences on how this run's tables differ from those of an earlier run's summary."""
        lines = units.changes_of_unit(summary, self.ruler)
        if "truth" in summary and not self.truth:
            lines.append("The tables no longer have a column iou: add --truth to score them again")
        if summary.get("min_area") and not self.ruler.min_area:
            lines.append(
                "The tables now count objects of any size: add --min-area to leave some out"
            )
        return lines

    def _open_tables(
        self, journal: Journal, saved: SavedImages, stack: contextlib.ExitStack
    ) -> Iterator[Callable]:
        """What adds a row to the table of images, and to that of objects."""
        results = journal.results()
        tables = {IMAGES: [*IMAGE_COLUMNS], OBJECTS: ["file", *measures.COLUMNS]}
        if any(result.page for result in results):
            tables = {name: [*columns, "page"] for name, columns in tables.items()}
        if self.truth:
            tables[IMAGES].append("iou")
        if any(result.error for result in results):
            tables[IMAGES].append("error")
        # Results of 0.2.0 do not say how many bands their images have.
        bands = max((each.values.get("bands", 3) for each in results if not each.error), default=0)
        tables[IMAGES] += ["mean_area", "given"]
        tables[OBJECTS] += ["length", "thickness", *measures.mean_columns(bands)]
        texts = [*self.support.classes.values(), *(result.file for result in results)]
        texts += {saved.ruler(result).pixel.unit for result in results}
        for name, columns in tables.items():
            yield csv_writer(
                stack.enter_context(journal.files.open(name)), [*columns, "unit"], texts
            )

    def _image_rows(self, result: SavedResult, card: Card, overlaps: Overlaps) -> Iterator[Row]:
        for label, name in self.support.classes.items():
            count, area = card.counts.get(name, 0), card.areas.get(name, 0)
            yield {
                "class": name,
                "count": count,
                "area": area,
                "confidence": round(result.values["confidences"][name], 4),
                "iou": overlaps[label].iou if label in overlaps else None,
                "mean_area": float(f"{area / count:.6g}") if count else None,
                "given": int(card.is_given),
                "unit": card.unit,
            }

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
        all_units = list(dict.fromkeys(card.unit for card in cards)) or [self.ruler.pixel.unit]
        totals = {}
        for label, name in self.support.classes.items():
            areas = {
                unit: units.total_of(card.areas.get(name, 0) for card in cards if card.unit == unit)
                for unit in all_units
            }
            totals[name] = {
                "images": sum(name in card.counts for card in cards),
                "count": sum(card.counts.get(name, 0) for card in cards),
                "area": areas[all_units[0]] if len(all_units) == 1 else None,
                "areas": areas,
                "split": label in self.ruler.necks,
                "drawn_as": self.support.drawn_as.get(label),
            }
        return {
            **({"truth": self.truth.summary()} if self.truth else {}),
            "pixel_size": units.given_sides(self.ruler),
            "min_area": self.ruler.min_area or None,
            "given": [card.name for card in cards if card.is_given],
            "totals": totals,
        }
