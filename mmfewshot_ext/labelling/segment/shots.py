"""From examples to each class's support, for segmentors that encode each mask as a shot."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from mmfewshot_ext.errors import FewShotError, some_of
from mmfewshot_ext.labelling.progress import progress
from mmfewshot_ext.models.segmentors.base import FewShotSegmentor
from mmfewshot_ext.structures import Encoded

from .examples import Example, Examples

MAX_SHOTS = 160
"""The most shots that are kept waiting to be merged. One can take more than a megabyte."""

Pipeline = Callable[[dict], dict]


class Shot(NamedTuple):
    """What one example says of one class. ``example`` is its place among the examples."""

    example: int
    shows_class: bool
    encoded: Encoded


def encode_by_class(
    model: FewShotSegmentor, pipeline: Pipeline, examples: Examples
) -> dict[int, Encoded]:
    """Every class's support, by label. Only one example's pixels are in memory at a time."""
    return encode_folds(model, pipeline, examples, [])[0]


@torch.no_grad()
def encode_folds(
    model: FewShotSegmentor, pipeline: Pipeline, examples: Examples, folds: list[list[int]]
) -> list[dict[int, Encoded]]:
    """The supports from all examples, and then from all but those of each fold.

    Each shot is encoded once. Where the classes have more than ``MAX_SHOTS`` shots between them,
    some wait for another pass over the examples, unless the model fits its classes together.
    """
    supports: list[dict[int, Encoded]] = [{} for _ in range(len(folds) + 1)]
    while pending := [label for label in examples.classes if label not in supports[0]]:
        shots = collect_shots(model, pipeline, examples, pending)
        for merged, fold in zip(supports, [[], *folds], strict=True):
            if rest := without(shots, fold):
                merged |= model.merge_classes(rest)
        del shots, rest  # before the next pass
    return supports


def without(shots: dict[int, list[Shot]], fold: list[int]) -> dict[int, list[Encoded]]:
    """The shots of the examples outside a fold, for each class that one of them shows."""
    rest = {label: [s for s in own if s.example not in fold] for label, own in shots.items()}
    return {
        label: [shot.encoded for shot in own]
        for label, own in rest.items()
        if any(shot.shows_class for shot in own)
    }


def collect_shots(
    model: FewShotSegmentor, pipeline: Pipeline, examples: Examples, labels: list[int]
) -> dict[int, list[Shot]]:
    """The shots of as many of these classes as fit in memory."""
    can_wait = type(model).merge_classes is FewShotSegmentor.merge_classes
    shots: dict[int, list[Shot]] = {label: [] for label in labels}
    seen = dict.fromkeys(labels, 0)  # a negative shot is shared, so only the others count
    too_small: dict[int, list[tuple[str, str]]] = {label: [] for label in labels}
    for index in progress(range(len(examples)), "Reading the examples"):
        example = examples[index]
        found = _shots(model, pipeline, example, list(shots))
        for label in shots:
            if label not in found:
                shots[label].append(Shot(index, False, found[None]))
            elif found[label]:
                shots[label].append(Shot(index, True, found[label]))
                seen[label] += 1
            else:
                too_small[label].append((example.name, example.source))
        while can_wait and len(shots) > 1 and sum(seen[label] for label in shots) > MAX_SHOTS:
            shots.popitem()
        del example, found  # before the next one is read
    for label in shots:
        name = examples.classes[label]
        if not seen[label]:
            masks = some_of(dict.fromkeys(source for _, source in too_small[label]), 3)
            raise FewShotError(
                f"The class {name} in {masks} is too small for the model to see: crop the image "
                "closer to it, or leave it out of --classes"
            )
        for image, _ in too_small[label]:
            examples.left_out.add(f"{name} is too small to use there", image)
    return shots


def _shots(
    model: FewShotSegmentor, pipeline: Pipeline, example: Example, labels: list[int]
) -> dict[int | None, Encoded]:
    """One image's shots by label, and under ``None`` its shot for the classes that it lacks.

    The shot of a class that is too small to see is empty: it is no negative either.
    """
    shown: list[int | None] = [label for label in labels if label in example.annotation.labels]
    masks = {}
    for label in shown + [None] * (len(shown) < len(labels)):
        loaded = pipeline({"img": example.image, "gt_seg_map": example.annotation.mask(label)})
        masks[label] = loaded["gt_seg_map"]
    image = model.prepare([loaded["img"]])
    batch = torch.from_numpy(np.stack(list(masks.values()))).to(image.device)
    return {
        label: shot if label is None or (mask.eq(1).any() and model.shows_class(shot)) else {}
        for label, mask, shot in zip(masks, batch, model.encode_shots(image, batch), strict=True)
    }
