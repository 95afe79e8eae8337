"""A run's results scored against the known masks of its queries, one image at a time."""

from typing import Any

from mmfewshot_ext.errors import FewShotError, some_of
from mmfewshot_ext.io.annotations.image_annotation import Ignoring
from mmfewshot_ext.labelling.identity import KnownImages
from mmfewshot_ext.labelling.queries import Queries, Query
from mmfewshot_ext.labelling.support import Support

from .mask_scores import Overlaps, compare, summarise
from .result import Segmentation
from .true_masks import TrueMasks


class TruthScore:
    """Collects the scores of the queries that have a true mask.

    Attributes:
        overlaps: The counts of each query so far, by its name.
    """

    def __init__(self, masks: TrueMasks, queries: Queries, support: Support):
        self._masks, self._queries, self._classes = masks, queries, support.classes
        self._examples = KnownImages(support.stamps)
        self._scored_examples: set[str] = set()
        self._errors: list[str] = []
        self.overlaps: dict[str, Overlaps] = {}

    def add(self, query: Query, result: Segmentation) -> None:
        """Give a result its ``ious`` if it has a true mask, or an ``error`` if that is wrong."""
        assert result.labels is not None and result.ruler is not None
        try:
            truth = self._masks.read(query, (result.labels.shape[0], result.labels.shape[1]))
        except FewShotError as error:
            result.error = f"{query.name} is not scored. {error}"
            self._errors.append(result.error)
            return
        if truth is not None:
            if query.picture and query.picture.missing is not None:
                truth = Ignoring(truth, query.picture.missing)
            overlaps = compare(result.labels, result.parts_in_use(), truth, result.ruler)
            self.overlaps[query.name] = overlaps
            result.ious = {self._classes[label]: each.iou for label, each in overlaps.items()}
            found = self._queries.inputs[query.input]
            if self._examples.has(self._queries.content(found), found.source):
                self._scored_examples.add(query.name)

    def summary(self) -> dict[str, Any]:
        """What :func:`summarise` gives, and under ``notes`` how the masks were used."""
        examples, notes = self._scored_examples, [*self._masks.notes, *self._errors]
        new = [own for name, own in self.overlaps.items() if name not in examples]
        if examples and new:
            notes.append(
                f"Left out {len(examples)} of the images to score (they are examples too): "
                + some_of(sorted(examples), 3)
            )
        elif examples:
            notes.append(
                "Every scored image is an example, so this says nothing about new images: "
                "go by the self-check"
            )
        return summarise(new or self.overlaps.values(), self._classes) | {"notes": notes}
