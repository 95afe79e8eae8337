"""A run's results scored against the known masks of its queries, one image at a time."""

from typing import Any

import numpy as np

from mmfewshot_ext.errors import some_of
from mmfewshot_ext.labelling.identity import KnownImages
from mmfewshot_ext.labelling.queries import Queries, Query
from mmfewshot_ext.labelling.support import Support

from .examples import Examples
from .mask_scores import Overlaps, compare, summarise
from .true_masks import TrueMasks


class TruthScore:
    """Collects the scores of the queries that have a true mask.

    Args:
        queries: The images.
        masks: Their true masks, in any form that examples' masks can have.
        examples: The examples or their support. They say what the masks' values mean, and which
            queries would flatter the score because they are examples too.
        in_order: See :func:`pair_masks`.

    Attributes:
        overlaps: The counts of each query so far, by its name.
    """

    def __init__(
        self, queries: Queries, masks: Any, examples: Examples | Support, in_order: bool = True
    ):
        self.masks = TrueMasks(queries, masks, examples.classes, examples.convention, in_order)
        self._classes, known = examples.classes, KnownImages(examples.stamps)
        self._examples = {found.name for found in queries.inputs if found.source in known}
        self._seen: set[str] = set()
        self.overlaps: dict[str, Overlaps] = {}

    def add(self, query: Query, labels: np.ndarray) -> dict[str, float] | None:
        """Score a query's label map if it has a true one, and return the IoUs by class name."""
        truth = self.masks.read(query.name, (labels.shape[0], labels.shape[1]))
        if truth is None:
            return None
        overlaps = self.overlaps[query.name] = compare(labels, truth, self._classes)
        if query.file in self._examples:
            self._seen.add(query.name)
        return {self._classes[label]: each.iou for label, each in overlaps.items()}

    def summary(self) -> dict[str, Any]:
        """What :func:`summarise` gives, and under ``notes`` how the masks were used."""
        new = [own for name, own in self.overlaps.items() if name not in self._seen]
        notes = list(self.masks.notes)
        if self._seen and new:
            notes.append(
                f"Left out {len(self._seen)} of the images to score (they are examples too): "
                + some_of(sorted(self._seen), 3)
            )
        elif self._seen:
            notes.append(
                "Every scored image is an example, so this says nothing about new images: "
                "go by the self-check"
            )
        return summarise(new or self.overlaps.values(), self._classes) | {"notes": notes}
