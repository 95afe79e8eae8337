"""From examples to shots: what each example says of each class, as the model encodes it."""

from collections.abc import Callable

import numpy as np
import torch

from mmfewshot_ext.errors import FewShotError, some_of
from mmfewshot_ext.labelling.progress import progress
from mmfewshot_ext.models.segmentors.base import FewShotSegmentor, Shot
from mmfewshot_ext.structures import Encoded

from .examples import Example, Examples

Pipeline = Callable[[dict], dict]


def collect_shots(
    model: FewShotSegmentor, pipeline: Pipeline, examples: Examples
) -> dict[int, list[Shot]]:
    """Every class's shots, by label. Only one example's pixels are in memory at a time."""
    shots: dict[int, list[Shot]] = {label: [] for label in examples.classes}
    too_small: dict[int, list[tuple[str, str]]] = {label: [] for label in shots}
    for index in progress(range(len(examples)), "Reading the examples"):
        example = examples[index]
        found = _shots(model, pipeline, example, list(shots))
        for label in shots:
            if label not in found:
                shots[label].append(Shot(index, False, found[None]))
            elif found[label]:
                shots[label].append(Shot(index, True, found[label]))
            else:
                too_small[label].append((example.name, example.source))
        del example, found  # before the next one is read
    for label, name in examples.classes.items():
        if not any(shot.shows_class for shot in shots[label]):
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
    if len(shown) < len(labels):
        shown.append(None)
    masks = {}
    for label in shown:
        loaded = pipeline(
            {"img": example.picture.pixels, "gt_seg_map": example.annotation.mask(label)}
        )
        masks[label] = loaded["gt_seg_map"]
    image = model.prepare([loaded["img"]])
    batch = torch.from_numpy(np.stack(list(masks.values()))).to(image.device)
    return {
        label: shot if label is None or (mask.eq(1).any() and model.shows_class(shot)) else {}
        for label, mask, shot in zip(masks, batch, model.encode_shots(image, batch), strict=True)
    }
