"""The classes in a support's masks, taken together, and each class's mask in each image."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from mmfewshot_ext.errors import FewShotError, some_of
from mmfewshot_ext.io.files import reading
from mmfewshot_ext.io.images import describe
from mmfewshot_ext.io.inputs import Annotation
from mmfewshot_ext.io.masks import VOC_BORDER, WHITE, is_binary, read_mask, show_value
from mmfewshot_ext.io.shapes import OBJECT, Shapes, clean_name
from mmfewshot_ext.structures import IGNORE

Classes = Sequence[str] | Mapping[int, str]


class _Survey(NamedTuple):
    source: str
    found: list[int]
    soft: bool


class Annotations:
    """What a value means depends on all the masks, so they are read twice, one at a time.

    Args:
        masks: One for each image, from ``pair_masks``.
        classes: Names for the values 1, 2, ..., or by value. With annotations that have names,
            the classes to use, and their labels.

    Attributes:
        classes: Each class's name, by its label in predictions.
        sources: What errors call each mask.
    """

    def __init__(self, masks: Sequence[Annotation], classes: Classes | None = None):
        self.masks = masks
        self.sources = [
            str(mask.source) if isinstance(mask, Shapes) else describe(mask, f"masks[{index}]")
            for index, mask in enumerate(masks)
        ]
        given, by_value = _given(classes), isinstance(classes, Mapping)
        self._named = list(given)
        surveys = [
            _Survey(source, *read_mask(mask, source, self._named)[1:])
            for mask, source in zip(masks, self.sources, strict=True)
            if not isinstance(mask, Shapes)
        ]
        self._white: int | None = None  # the value that a mask of only 0 and 255 stands for
        self._renamed: dict[str, str] = {}  # a given name, for shapes that have none
        if len(surveys) < len(masks):
            names = self._shape_classes(surveys, given)
        else:
            names = self._value_classes(surveys, given, by_value)
        if not names:
            raise FewShotError(f"No pixel is marked in {some_of(self.sources, 3)}")
        if len(names) >= IGNORE:
            raise FewShotError(f"{self.sources[0]}: {len(names)} classes do not fit a label map")
        values = sorted(names)
        keep = values[-1] < (IGNORE if len(values) > 1 or by_value else 128)
        self._values = dict(zip(values if keep else range(1, IGNORE), values, strict=False))
        self.classes = {label: names[value] for label, value in self._values.items()}
        if list(self.classes) == [1] and not given and len(surveys) == len(masks):
            self.classes = {1: OBJECT}

    def _shape_classes(self, surveys: list[_Survey], given: dict[int, str]) -> dict[int, str]:
        shapes = [mask for mask in self.masks if isinstance(mask, Shapes)]
        for survey in surveys:
            if survey.found:
                raise FewShotError(
                    f"{survey.source} does not name its classes, as {shapes[0].source} does: "
                    "give all the masks in one form"
                )
        names = sorted({name for mask in shapes for name in mask.names})
        if names == [OBJECT] and len(given) == 1:
            self._renamed = dict.fromkeys(given.values(), OBJECT)
        for name in given.values():
            if self._renamed.get(name, name) not in names:
                raise self._no_pixels(name, f"the classes are {some_of(names) or 'none'}")
        return given or dict(enumerate(names, 1))

    def _value_classes(
        self, surveys: list[_Survey], given: dict[int, str], by_value: bool
    ) -> dict[int, str]:
        found = sorted({value for survey in surveys for value in survey.found} - {VOC_BORDER})
        values = [value for value in found if value != WHITE]
        listed = f"the masks' values are {some_of(map(show_value, [0, *found]))}"
        if found == [WHITE] and is_binary(given):
            self._white = next(iter(given), 1)
            return given or {1: OBJECT}
        names = given or {value: show_value(value) for value in values}
        if given and not by_value and not set(values) <= set(given):
            # Beside small labels 255 is "ignore", so a name too many must not land on it.
            white_is_class = len(given) == len(found) and min(values) >= 64
            if len(given) != len(values) and not white_is_class:
                raise FewShotError(
                    f"--classes names {some_of(given.values())}, but in "
                    f"{some_of(self.sources, 3)} {listed}. Use --classes VALUE=NAME"
                )
            ascending = values if len(given) == len(values) else found
            names = dict(zip(ascending, given.values(), strict=True))
        for value, name in names.items():
            if value not in found:
                raise self._no_pixels(name, listed)
        binary = [survey for survey in surveys if survey.found == [WHITE]]
        if binary and WHITE not in names:
            ignores = sum(WHITE in survey.found for survey in surveys) > len(binary)
            if len(values) == 1 and not ignores and (given or values == [1]):
                self._white = values[0]
            elif not given or any(survey.soft for survey in binary):
                raise FewShotError(
                    f"{binary[0].source} holds only 255, which may be a class or 'ignore': "
                    f"{listed}. Name those that are classes with --classes VALUE=NAME"
                )
        return names

    def _no_pixels(self, name: str, why: str) -> FewShotError:
        return FewShotError(f"The class {name} has no pixels in {some_of(self.sources, 3)}: {why}")

    def read(
        self, index: int, size: tuple[int, int], image: str
    ) -> Iterator[tuple[int | None, np.ndarray]]:
        """The label and mask (1, 0, and 255 to ignore) of each class that an image shows.

        If it lacks any class, ``None`` follows, with the mask that all of those have.
        """
        mask, source = self.masks[index], self.sources[index]
        if isinstance(mask, Shapes):
            _check_size(source, mask.size or size, image, size)
            names = {label: self._renamed.get(name, name) for label, name in self.classes.items()}
            shown = [label for label, name in names.items() if name in mask.names]
            for label in shown:
                drawn = mask.mask(names[label], size)
                if not (drawn == 1).any():
                    raise FewShotError(f"{source}: {names[label]} has no pixels inside {image}")
                yield label, drawn
            if len(shown) < len(names):
                yield None, mask.mask(None, size)
            return
        values, found, _ = read_mask(mask, source, self._named)
        _check_size(source, values.shape, image, size)
        wanted = self._values
        if found == [WHITE]:
            wanted = {k: WHITE if value == self._white else value for k, value in wanted.items()}
        blank = np.zeros(size, np.uint8)
        for value in {WHITE, VOC_BORDER}.intersection(found).difference(wanted.values()):
            blank[values == value] = IGNORE
        shown = [label for label, value in wanted.items() if value in found]
        for label in shown:
            yield label, blank + (values == wanted[label])
        if len(shown) < len(wanted):
            yield None, blank


def _given(classes: Classes | None) -> dict[int, str]:
    """Names by value, without the background's."""
    with reading("--classes", "names"):
        if isinstance(classes, Mapping):
            given = {int(value): clean_name(name) for value, name in classes.items()}
        else:
            names = [classes] if isinstance(classes, str) else list(classes or ())
            first = 0 if names and str(names[0]).strip("_").lower() == "background" else 1
            given = {value: clean_name(name) for value, name in enumerate(names, first)}
        if len(set(given.values())) < len(given) or min(given, default=0) < 0:
            raise ValueError("a name is given twice, or a value is negative")
    if given.pop(0, "background").strip("_").lower() != "background":
        raise FewShotError("--classes cannot name the value 0, which is the background")
    return given


def _check_size(mask: str, found: Sequence[int], image: str, size: Sequence[int]) -> None:
    if tuple(found) != tuple(size):
        turned = " upright (after any EXIF rotation)" if tuple(found) == tuple(size)[::-1] else ""
        raise FewShotError(
            f"The mask {mask} is {found[1]}x{found[0]}, but {image} is {size[1]}x{size[0]}{turned}"
        )
