"""One look at every example, for all that is learnt without the model."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.io.annotations.image_annotation import Annotation
from mmfewshot_ext.io.images import Look
from mmfewshot_ext.labelling.identity import pixel_checksum
from mmfewshot_ext.labelling.progress import progress
from mmfewshot_ext.structures import IGNORE, Encoded

from .examples import Examples
from .given import keep_given
from .objects import choose_necks


class ExampleSurvey:
    """Reads each example once. Examples that show nothing but one class are refused.

    Attributes:
        shown: The labels of the classes in each example.
        checksums: Those of the examples' pixels.
        given: The full masks, as the support keeps them.
        look: See :class:`Support`, and likewise for ``drawn_as``, ``necks`` and ``small_objects``.
    """

    def __init__(self, examples: Examples):
        self.shown: list[list[int]] = []
        self.checksums: list[str] = []
        self.given: Encoded = {}
        self.drawn_as: dict[int, str] = {}
        self._looks: list[Look] = []
        self._shares: dict[int, list[float]] = defaultdict(list)
        self._has_background = False
        self.necks = choose_necks(self._read(examples))
        labels = set().union(*self.shown)
        if len(labels) == 1 and not self._has_background:
            raise FewShotError(
                f"No example shows any background, only the class {examples.classes[labels.pop()]}"
                ": mark some pixels that are not of it, or add an image without it"
            )
        self.look = Look.of_all(self._looks) if self._looks else None
        self.small_objects = {
            label: float(np.quantile(self._shares[label], 0.1))
            for label in self.necks
            if label not in self.drawn_as
        }

    def _read(self, examples: Examples) -> Iterator[Annotation]:
        for index in progress(range(len(examples)), "Reading the masks"):
            example, stored = examples.read(index)
            annotation = example.annotation
            labels, objects = annotation.label_map(), annotation.object_map()
            self.shown.append(annotation.labels)
            self.checksums.append(pixel_checksum(stored))
            self.given.update(keep_given(annotation, self.checksums[-1]))
            self.drawn_as.update(annotation.drawn_as())
            self._has_background = self._has_background or not labels.all()
            if annotation.labels:  # by itself, a blank frame would be stretched to noise
                self._looks.append(
                    example.picture.look((labels > 0) & (labels != IGNORE), labels == 0)
                )
            if objects is not None:
                for label in annotation.labels:
                    areas = np.bincount(objects[labels == label], minlength=1)[1:]
                    self._shares[label] += (areas[areas > 0] / labels.size).tolist()
            yield annotation
