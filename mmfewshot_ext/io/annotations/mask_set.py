"""The one reader of mask images, for the commands and for datasets. It judges a set as a whole."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from mmfewshot_ext.errors import FewShotError, some_of
from mmfewshot_ext.io.images.decoded import Stored
from mmfewshot_ext.structures import IGNORE

from .masks import (
    COLOUR,
    LABEL_LIMIT,
    VOC_BORDER,
    WHITE,
    Survey,
    cut_soft,
    runs,
    show_value,
    stored_numbers,
)
from .naming import Naming, Values, name_values
from .shapes import OBJECT


class MaskSet:
    """What the values of some masks mean. A value means the same in all of them.

    Args:
        surveys: One for each mask.
        sources: What errors call each mask.
        naming: What the user said about the classes.
        instances: Each value is one object, and all are of one class.
        labels: The label of each class's name, where that is settled already.

    Attributes:
        classes: Each class's name, by its label in predictions.
        origins: For each label, the values or colours that the masks hold for it.
        values: The label of each value that is a class.
        notes: Sentences about the values that are no class.
    """

    def __init__(
        self,
        surveys: Sequence[Survey],
        sources: Sequence[str],
        naming: Naming,
        instances: bool = False,
        labels: dict[str, int] | None = None,
    ):
        self._surveys, self._sources = surveys, sources
        self._soft = _soft_objects(surveys, sources, naming, instances)
        by_index = _indices_are_labels(surveys, naming) and not any(self._soft)
        self._values = _values_of(surveys, by_index, self._soft)
        values = self._pool(surveys)
        if not values.areas:
            raise FewShotError(f"No pixel is marked in {some_of(sources, 3)}")
        if instances:
            if len(naming.names) > 1:
                raise FewShotError("--instances reads one class, so give --classes one name")
            names = dict.fromkeys(values.areas, next(iter(naming.names.values()), ""))
            ignored = {VOC_BORDER}
        else:
            names, ignored = name_values(values, naming)
        if labels is None:
            labels = {name: 1 for name in names.values()} if instances else _labels(names, naming)
        self.values = {value: labels[name] for value, name in names.items()}
        self._labels = dict.fromkeys(ignored, IGNORE) | self.values
        self.classes = {label: name for name, label in labels.items()}
        if list(self.classes) == [1] and not naming.names:
            self.classes = {1: OBJECT}
        self.origins = {
            label: _listed([value for value in names if names[value] == name], by_index)
            for name, label in labels.items()
            if name in names.values()
        }
        self.notes = [
            f"{meaning}: {_listed(found, by_index)} ({sum(values.areas[v] for v in found)} pixels)"
            for meaning, found in (
                ("Ignored in the masks", [v for v in values.areas if v in ignored]),
                ("Read as background", [v for v in values.areas if v not in self._labels]),
            )
            if found
        ]

    def _pool(self, surveys: Sequence[Survey]) -> Values:
        pooled = Values(Counter(), set(), {})
        for survey, source, value_of in zip(surveys, self._sources, self._values, strict=True):
            held = pooled.each[source] = set(value_of.values()) - {0, VOC_BORDER}
            pooled.solid.update(value_of[number] for number in survey.solid)
            for number, area in zip(survey.stored, survey.areas, strict=True):
                if value_of[number] in held:
                    pooled.areas[value_of[number]] += area
        return pooled

    def areas(self, index: int) -> dict[int, int]:
        """The pixels of each class that one of the masks marks, by label."""
        survey, areas = self._surveys[index], Counter[int]()
        for number, area in zip(survey.stored, survey.areas, strict=True):
            areas[self._labels.get(self._values[index][number], 0)] += area
        return {
            label: survey.soft_area if self._soft[index] else area
            for label, area in sorted(areas.items())
            if 0 < label < IGNORE
        }

    def label_map(self, index: int, mask: Stored) -> np.ndarray:
        """One of the masks as H x W ``uint8`` labels, with 255 to ignore. It is not turned."""
        if soft := self._soft[index]:
            return cut_soft(mask, self._sources[index]) * np.uint8(self._labels.get(soft, 0))
        labels = {n: self._labels.get(value, 0) for n, value in self._values[index].items()}
        return self._look_up(index, mask, labels, np.uint8)

    def object_map(self, index: int, mask: Stored) -> np.ndarray:
        """One of the masks as H x W ``int32``, in which its values are numbered from 1."""
        value_of = self._values[index]
        objects = sorted(set(value_of.values()) - {0, VOC_BORDER})
        places = {value: place for place, value in enumerate(objects, 1)}
        return self._look_up(index, mask, {n: places.get(v, 0) for n, v in value_of.items()}, "i4")

    def _look_up(self, index: int, mask: Stored, table: dict[int, int], dtype: Any) -> np.ndarray:
        numbers = stored_numbers(mask, self._sources[index])
        starts, lengths = runs(numbers)
        known = np.array(list(table))  # in ascending order, as the survey lists them
        places = np.searchsorted(known, starts).clip(max=len(known) - 1)
        if (known[places] != starts).any():
            raise FewShotError(f"{self._sources[index]} changed while it was in use")
        return np.array(list(table.values()), dtype)[places].repeat(lengths).reshape(numbers.shape)


def _soft_objects(
    surveys: Sequence[Survey], sources: Sequence[str], naming: Naming, instances: bool
) -> list[int]:
    """For each mask, the value of its object if it is to be cut at half brightness, or else 0."""
    exact = [s for s in surveys if not s.lossy and len(set(s.colours or s.stored) - {0}) > 1]
    objects = {1, *(survey.soft for survey in surveys)}
    named_otherwise = not set(naming.names) <= objects
    are_labels = instances or named_otherwise or naming.zero_is_unmarked
    are_labels = are_labels or not all(survey.soft for survey in exact)
    for survey, source in zip(surveys, sources, strict=True):
        is_blank = len(survey.stored) == 1 and survey.stored[0] < 3
        if survey.lossy and (instances or not (survey.soft or is_blank)):
            raise FewShotError(
                f"{source} is not one bright object on black, and JPEG cannot hold a label map: "
                f"its values are {some_of(map(show_value, survey.stored))}. Save it as PNG"
            )
    return [survey.soft if survey.lossy or not are_labels else 0 for survey in surveys]


def _indices_are_labels(surveys: Sequence[Survey], naming: Naming) -> bool:
    """Whether the masks share one palette, so that their indices can be kept as labels.

    Otherwise they are read by colour, which is all that a conversion or an optimiser keeps.
    """
    marked = [s for s in surveys if s.palette and (s.stored != [0] or any(s.colours))]
    entries = {pair for s in marked for pair in zip(s.stored, s.colours, strict=True)}
    colours = dict(entries)
    if not marked or len(colours) < len(entries):
        return False
    # Grey label maps may stand beside them, as VOC's extra labels do. Painted masks may not.
    for value in {value for s in surveys if not s.palette for value in s.stored} - {0}:
        if value in colours.values() or (value >= LABEL_LIMIT and value != WHITE):
            return False
    if any(survey.palette == "repeats" for survey in marked):
        return True  # the colours cannot tell the classes apart
    if len(set(colours.values())) < len(colours) or any(i and not c for i, c in entries):
        return False
    named = set(naming.names)
    if naming.by_value:
        return max(named) < COLOUR and not named <= set(colours.values())
    if colours.get(0):  # the first colour is not black, so only the names can make it background
        names_all_colours = len(named) == len(colours) and not naming.dataset
        return bool(named) and set(colours) <= {0, WHITE, *named} and not names_all_colours
    return any(survey.palette != "grey" for survey in marked)


def _values_of(surveys: Sequence[Survey], by_index: bool, soft: list[int]) -> list[dict[int, int]]:
    """For each mask, the value that each of its stored numbers stands for."""
    # 16-bit copies of 8-bit masks hold only multiples of 257. Other large numbers are labels.
    deep = [
        survey.stored
        for survey, cut in zip(surveys, soft, strict=True)
        if not cut and WHITE < survey.stored[-1] <= 0xFFFF
    ]
    copies = all(number % 257 == 0 for numbers in deep for number in numbers)

    def value(number: int) -> int:
        return number // 257 if number == 0xFFFF or (copies and WHITE < number < 0xFFFF) else number

    tables = []
    for survey, cut in zip(surveys, soft, strict=True):
        if cut or survey.lossy:
            values = [cut if number else 0 for number in survey.colours or survey.stored]
        elif by_index and survey.colours:
            pairs = zip(survey.stored, survey.colours, strict=True)
            values = [colour if colour == VOC_BORDER else index for index, colour in pairs]
        else:
            values = survey.colours or list(map(value, survey.stored))
        tables.append(dict(zip(survey.stored, values, strict=True)))
    return tables


def _labels(names: dict[int, str], naming: Naming) -> dict[str, int]:
    """Each class's label: its value where all of those fit a label map, or else 1, 2, ..."""
    if naming.dataset:
        return {name: label for label, name in enumerate(naming.names.values(), 1)}
    values = {names[value]: value for value in sorted(names, reverse=True)}  # the lowest of each
    if len(values) >= IGNORE:
        raise FewShotError(f"{len(values)} classes do not fit a label map, which holds 254")
    ordered = sorted(values, key=values.__getitem__)
    fits = max(values.values()) < (IGNORE if len(values) > 1 or naming.by_value else 128)
    return {name: values[name] if fits else place for place, name in enumerate(ordered, 1)}


def _listed(values: list[int], by_index: bool) -> str:
    kind = "colour" if min(values) >= COLOUR else "palette index" if by_index else "value"
    if len(values) > LABEL_LIMIT:
        return f"{len(values)} values"
    return f"{kind} {some_of(map(show_value, sorted(values)), 4)}"
