"""The classes of a set of images, taken together, and each image's masks, made on demand."""

import functools
import unicodedata
from collections.abc import Sequence
from typing import Any

import numpy as np

from mmfewshot_ext.errors import FewShotError, some_of
from mmfewshot_ext.io.images.decoded import turn
from mmfewshot_ext.io.images.decoding import decode, describe
from mmfewshot_ext.structures import IGNORE

from .candidates import Mask
from .image_annotation import Annotation, Drawn, Painted
from .mask_set import MaskSet
from .masks import Survey, survey
from .naming import Classes, Naming
from .result_maps import find_results, read_result
from .shapes import OBJECT, Shapes, Size


class Annotations:
    """What a value means depends on all the masks, so each is read twice, one at a time.

    Args:
        masks: One for each image, from :func:`pair_masks`.
        classes: Names for the values 1, 2, ..., or by value. With annotations that have names,
            the classes to use, and their labels.
        instances: Each value of a mask image is one object, and all are of one class.
        stored_pixels: The masks were drawn on the images' pixels as they are stored, before any
            EXIF rotation. They are then turned with their images.

    Attributes:
        classes: Each class's name, by its label in predictions.
        origins: For mask images, the values or colours that got each label.
        values: For mask images, the label of each value that is a class.
        notes: Sentences about what the masks mark that is not used as a class.
        sources: What errors call each mask.
    """

    def __init__(
        self,
        masks: Sequence[Mask],
        classes: Classes | None = None,
        instances: bool = False,
        stored_pixels: bool = False,
    ):
        self._masks, self._instances, self._stored_pixels = masks, instances, stored_pixels
        self.sources = [
            str(mask.source) if isinstance(mask, Shapes) else describe(mask, f"masks[{index}]")
            for index, mask in enumerate(masks)
        ]
        self.classes = self._settled_classes()
        self.origins: dict[int, str] = {}
        self.values: dict[int, int] = {}
        self.notes: list[str] = []
        naming = Naming.of(classes)
        surveys = {
            index: self._survey(mask, source)
            for index, (mask, source) in enumerate(zip(masks, self.sources, strict=True))
            if not isinstance(mask, Shapes)
        }
        has_shapes = len(surveys) < len(masks)
        marked = {index for index, each in surveys.items() if any(each.colours or each.stored)}
        self._results = {} if instances else find_results(surveys)
        if marked == self._results.keys() and not (has_shapes or self.classes):
            self._results = {}  # results with no other masks are read like any mask images
        surveys = {index: each for index, each in surveys.items() if index not in self._results}
        self._places = {index: place for place, index in enumerate(surveys)}
        self._set: MaskSet | None = None
        # Empty mask images may stand beside shapes, as negatives. They say nothing of the classes.
        if marked - self._results.keys() or not (has_shapes or self._results):
            sources = [self.sources[index] for index in surveys]
            self._set = self._read_values(list(surveys.values()), sources, naming)
            self.classes, self.origins = self._set.classes, self._set.origins
            self.values, self.notes = self._set.values, self._set.notes
        if has_shapes:
            names = sorted({n for mask in masks if isinstance(mask, Shapes) for n in mask.names})
            self._labels = self._name_shapes(names, naming.names)
            if unused := [name for name in names if name not in self._labels]:
                self.notes.append(f"Read as background: {some_of(unused)}")
        for index, labels in self._results.items():
            if unknown := set(labels.values()) - {0, *self.classes}:
                raise FewShotError(
                    f"{self.sources[index]} is a result with the label {min(unknown)}, but the "
                    f"other masks give only {some_of(self.classes)}: add the examples that it was "
                    "made from"
                )
        if instances and len(self.classes) > 1:
            raise FewShotError(
                f"--instances reads one class, but there are {some_of(self.classes.values())}. "
                "Drop it: each shape is one object already"
            )

    def _settled_classes(self) -> dict[int, str]:
        """The classes that are known before any mask is read."""
        return {}

    def _survey(self, mask: Any, source: str) -> Survey:
        return survey(decode(mask, source), source)

    def _read_values(self, surveys: list[Survey], sources: list[str], naming: Naming) -> MaskSet:
        """Decide what the values of the mask images mean."""
        return MaskSet(surveys, sources, naming, self._instances)

    def _name_shapes(self, names: list[str], given: dict[int, str]) -> dict[str, int]:
        """Decide the label of each name that the shapes have."""
        where = some_of(dict.fromkeys(self.sources), 3)
        self.classes = self.classes or given or dict(enumerate(names, 1))
        if not self.classes or not (names or self._set):
            raise FewShotError(f"No pixel is marked in {where}")
        if not given:
            _check_spellings(names, where)
        if max(self.classes) >= IGNORE:
            raise FewShotError(f"The classes of {where} do not fit a label map's labels, 1 to 254")
        labels = {name: label for label, name in self.classes.items()}
        if len(labels) == 1 and names in ([OBJECT], ["0"]):  # boxes or YOLO labels with no name
            return dict.fromkeys(names, next(iter(self.classes)))
        if self._set:  # such as corrected results beside the first masks
            if unknown := [name for name in names if name not in labels]:
                raise FewShotError(
                    f"Among {where}, the annotations have the class {unknown[0]}, but the mask "
                    f"images have {some_of(labels)}. Name the masks' values alike with --classes, "
                    "or give all the masks in one form"
                )
        elif missing := [name for name in labels if name not in names]:
            raise FewShotError(
                f"The class {missing[0]} has no pixels in {where}: the classes are {some_of(names)}"
            )
        return labels

    def read(self, index: int, size: Size, image: str, orientation: int = 1) -> Annotation:
        """The annotation of one image.

        Args:
            index: The image's place.
            size: Its upright height and width.
            image: What errors call it.
            orientation: Its EXIF orientation.
        """
        mask, source = self._masks[index], self.sources[index]
        check = functools.partial(_check_size, source, image, size, orientation)
        mask_turn = orientation if self._stored_pixels else 1
        if isinstance(mask, Shapes):
            check(_turned(mask.size, mask_turn) if mask.size else size)
            return Drawn(mask, self._labels, _turned(size, mask_turn), mask_turn)
        stored, masks = decode(mask, source), self._set
        mask_turn = mask_turn if self._stored_pixels else stored.orientation
        check(_turned(stored.pixels.shape, mask_turn))
        if index in self._results:
            labels = read_result(stored, source, self._results[index])
            return Painted(turn(labels, mask_turn), lambda: None)
        if masks is None:
            return Drawn(Shapes(source), {}, size, 1)
        place = self._places[index]

        def objects() -> np.ndarray | None:
            return turn(masks.object_map(place, stored), mask_turn) if self._instances else None

        return Painted(turn(masks.label_map(place, stored), mask_turn), objects)


def _check_spellings(names: list[str], where: str) -> None:
    """Refuse names such as "dog" and "Dog", which would silently be each other's negatives."""
    firsts: dict[str, str] = {}
    for name in names:
        first = firsts.setdefault(unicodedata.normalize("NFKC", name).casefold().rstrip("."), name)
        if first != name:
            raise FewShotError(
                f"In {where}, {first} and {name} may be one class: spell them alike, or list "
                "all the classes with --classes to keep them apart"
            )


def _turned(shape: Sequence[int], orientation: int) -> Size:
    return (shape[1], shape[0]) if orientation in (5, 6, 7, 8) else (shape[0], shape[1])


def _check_size(mask: str, image: str, size: Size, orientation: int, found: Size) -> None:
    """Refuse a mask whose size, ``found``, is not its image's."""
    if found != size:
        advice = ""
        if found == _turned(size, orientation):
            advice = (
                " once it is turned as its EXIF tag asks. Use --stored-pixels if, and only if, "
                "the masks were drawn before that turn"
            )
        raise FewShotError(
            f"The mask {mask} is {found[1]}x{found[0]}, but {image} is {size[1]}x{size[0]}{advice}"
        )
