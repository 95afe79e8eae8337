"""Learning from the examples: the supports, their self-check, and whether objects touch."""

from collections.abc import Iterator
from typing import Any

import torch

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.io.annotations.image_annotation import Annotation
from mmfewshot_ext.io.images import Look
from mmfewshot_ext.labelling.folds import choose_folds
from mmfewshot_ext.labelling.identity import pixel_checksum
from mmfewshot_ext.labelling.progress import progress
from mmfewshot_ext.models.base import Entry
from mmfewshot_ext.models.segmentors.base import FewShotSegmentor
from mmfewshot_ext.structures import Encoded

from .check import score_check
from .examples import Examples
from .given import keep_given
from .objects import choose_necks
from .shots import Pipeline, collect_shots

DESCRIPTORS = "descriptors"
"""Among a support's shared tensors, those of its examples, if the model describes images."""


@torch.no_grad()
def learn(
    model: FewShotSegmentor, pipeline: Pipeline, examples: Examples, check: bool
) -> dict[str, Any]:
    """Encode each example once, and fit the model: to all of them and, to ``check``, in folds.

    Returns:
        What that gives, under the names that :class:`Support` has for it.
    """
    shown, checksums, looks = [], [], []
    has_background = False
    shared: Encoded = {}
    drawn_as: dict[int, str] = {}

    def annotations() -> Iterator[Annotation]:
        nonlocal has_background
        for index in progress(range(len(examples)), "Reading the masks"):
            example, stored = examples.read(index)
            shown.append(example.annotation.labels)
            has_background = has_background or not example.annotation.label_map().all()
            checksums.append(pixel_checksum(stored))
            shared.update(keep_given(example.annotation, checksums[-1]))
            drawn_as.update(example.annotation.drawn_as())
            if example.annotation.labels:  # by itself, a blank frame would be stretched to noise
                looks.append(example.picture.look())
            yield example.annotation

    def as_query(index: int) -> Entry:
        loaded = pipeline({"img": examples[index].picture.pixels})
        return Entry(loaded, model.encode_query(model.prepare([loaded["img"]])))

    necks = choose_necks(annotations())
    labels = set().union(*shown)
    if len(labels) == 1 and not has_background:
        raise FewShotError(
            f"No example shows any background, only the class {examples.classes[labels.pop()]}: "
            "mark some pixels that are not of it, or add an image without it"
        )
    examples = examples.with_look(Look.of_all(looks) if looks else None)
    folds = choose_folds(shown, checksums) if check else []
    shots = collect_shots(model, pipeline, examples)
    # The order of the names settles a tie between two classes, as it does for a query.
    by_name = {label: shots[label] for label in sorted(shots, key=examples.classes.__getitem__)}
    fit = model.fit(by_name, folds, as_query, progress)
    if fit.descriptors is not None:
        shared[DESCRIPTORS] = fit.descriptors
    return {
        "encoded": {label: fit.supports[label] for label in shots},
        "shared": shared,
        "drawn_as": drawn_as,
        "necks": necks,
        "check": score_check(examples, fit.held_out, necks) if check else None,
        "origins": examples.origins,
        "convention": examples.convention,
        "stamps": examples.stamps(checksums),
        "look": examples.look,
        "notes": tuple(examples.notes()),
    }
