"""The known masks of some queries, read with the labels of the examples' classes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mmfewshot_ext.errors import FewShotError, some_of
from mmfewshot_ext.io.annotations.annotation_set import Annotations
from mmfewshot_ext.io.annotations.candidates import Mask
from mmfewshot_ext.io.annotations.image_annotation import Annotation
from mmfewshot_ext.io.annotations.mask_set import MaskSet
from mmfewshot_ext.io.annotations.masks import WHITE, Survey, show_value
from mmfewshot_ext.io.annotations.naming import Convention, Naming
from mmfewshot_ext.io.annotations.pairing import pair_masks
from mmfewshot_ext.io.annotations.shapes import OBJECT, Size
from mmfewshot_ext.io.images.decoding import decode
from mmfewshot_ext.labelling.queries import Queries, Query
from mmfewshot_ext.labelling.support import Support

from .examples import Examples, paths_of


class TrueMasks:
    """Creating it pairs the files and decides what their values mean. It holds no pixels.

    Args:
        queries: The images. Those without a mask are not scored.
        masks: In any form that examples' masks can have.
        examples: The examples or their support, which say what the masks' values mean.
        in_order: See :func:`pair_masks`.

    Attributes:
        files: The paths of the masks.
        notes: Sentences on how the masks were understood, and on what is not used.
    """

    def __init__(self, queries: Queries, masks: Any, examples: Examples | Support, in_order: bool):
        convention = examples.convention
        images = [image for image in queries.inputs if image.name not in queries.errors]
        found = pair_masks(
            images, masks, convention.negatives, in_order, partial=True, slices=queries.slices
        )
        self._pairs, self._errors, self._turned = (
            found.pairs,
            found.errors,
            convention.stored_pixels,
        )
        self._places = {pair.name: place for place, pair in enumerate(found.pairs)}
        paired = [pair.mask for pair in found.pairs]
        self._annotations = KnownClasses(paired, examples.classes, convention)
        self.files = list(dict.fromkeys(paths_of(paired)))
        legend = ", ".join(
            f"{self._annotations.classes[own]} is {origin}"
            for own, origin in self._annotations.origins.items()
        )
        remarks = filter(None, [legend, *self._annotations.notes])
        self.notes = [f"In the true masks: {remark}" for remark in remarks]
        self.notes += found.images.lines("the images to score")
        self.notes += found.masks.lines("the true masks")

    def read(self, query: Query, size: Size) -> Annotation | None:
        """The true annotation of a query of this upright size, if it has one."""
        if query.file in self._errors:
            raise self._errors[query.file]
        name, place = query.name, self._places.get(query.name)
        if place is None:
            return None
        orientation = decode(self._pairs[place].image, name).orientation if self._turned else 1
        return self._annotations.read(place, size, name, orientation)


class _TrueNaming(Naming):
    @property
    def advice(self) -> str:
        return (
            "Give the true masks the same values as the examples' masks, or add --instances if "
            "each value is one object"
        )


class KnownClasses(Annotations):
    """Annotations whose classes are settled beforehand, and need not all appear."""

    def __init__(self, masks: Sequence[Mask], classes: dict[int, str], convention: Convention):
        self._known, self._convention = classes, convention
        super().__init__(masks, None, convention.instances, convention.stored_pixels)

    def _settled_classes(self) -> dict[int, str]:
        return self._known

    def _survey(self, mask: Any, source: str) -> Survey:
        try:
            return super()._survey(mask, source)
        except FewShotError:  # it fails again in its turn, and costs only its own score
            return super()._survey(np.zeros((1, 1), np.uint8), source)

    def _read_values(self, surveys: list[Survey], sources: list[str], naming: Naming) -> MaskSet:
        values = self._convention.values
        held = {value for each in surveys for value in (*each.stored, *each.colours)} - {0}
        by_value = {value: self._known[label] for value, label in values.items()}
        is_plain_binary = set(values) <= {1, WHITE} and not self._convention.by_value
        # Where the user picked one value of several, another value is another class.
        may_differ = held <= {WHITE} or not (values and self._convention.by_value)
        if len(self._known) == 1 and (is_plain_binary or (may_differ and held.isdisjoint(values))):
            naming = _TrueNaming({1: next(iter(self._known.values()))}, dataset=True)
        else:  # where the examples were shapes, the values are the labels of the results
            naming = _TrueNaming(by_value or self._known, by_value=True, dataset=True)
            if held and held.isdisjoint(naming.names):
                wanted = some_of(f"{show_value(v)} for {name}" for v, name in naming.names.items())
                raise FewShotError(
                    f"The masks {some_of(sources, 3)} have the values "
                    f"{some_of(map(show_value, sorted(held)))}, but should have {wanted}"
                )
        labels = {name: label for label, name in self._known.items()}
        return MaskSet(surveys, sources, naming, self._instances, labels)

    def _name_shapes(self, names: list[str], given: dict[int, str]) -> dict[str, int]:
        labels = {name: label for label, name in self.classes.items()}
        if len(labels) == len(names) == 1 and {OBJECT, "0"} & {*labels, *names}:
            return dict.fromkeys(names, next(iter(self.classes)))  # one of the two has no name
        if names and labels.keys().isdisjoint(names):
            raise FewShotError(
                f"The truth in {some_of(dict.fromkeys(self.sources), 3)} has the classes "
                f"{some_of(names)}, but the examples have {some_of(labels)}: name them alike"
            )
        return labels
