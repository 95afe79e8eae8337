"""From examples to shots: what each example says of each class, as the model encodes it."""

from collections.abc import Callable, Collection

import numpy as np
import torch

from mmfewshot_ext.errors import FewShotError, some_of
from mmfewshot_ext.labelling.progress import progress
from mmfewshot_ext.models.segmentors.base import FewShotSegmentor, Shot
from mmfewshot_ext.structures import Encoded

from .examples import Example, Examples
from .parting import rim_mask

Pipeline = Callable[[dict], dict]


def collect_shots(
    model: FewShotSegmentor, pipeline: Pipeline, examples: Examples, with_rims: Collection[int]
) -> dict[int, list[Shot]]:
    """Every class's shots, by label. Only one example's pixels are in memory at a time.

    The classes ``with_rims`` also get shots of their objects' rims.
    """
    shots: dict[int, list[Shot]] = {label: [] for label in examples.classes}
    too_small: dict[int, list[tuple[str, str]]] = {label: [] for label in shots}
    for index in progress(range(len(examples)), "Reading the examples"):
        example = examples[index]
        found, rims = _shots(model, pipeline, example, list(shots), with_rims)
        for label in shots:
            if label not in found:
                shots[label].append(Shot(index, False, found[None]))
            elif found[label]:
                shots[label].append(Shot(index, True, found[label], rims.get(label)))
            else:
                too_small[label].append((example.name, example.source))
        del example, found, rims  # before the next one is read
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
    model: FewShotSegmentor,
    pipeline: Pipeline,
    example: Example,
    labels: list[int],
    with_rims: Collection[int],
) -> tuple[dict[int | None, Encoded], dict[int, Encoded]]:
    """One image's shots by label, and under ``None`` its shot for the classes that it lacks.

    The shot of a class that is too small to see is empty: it is no negative either. The shots of
    the rims come second.
    """
    shown: list[int | None] = [label for label in labels if label in example.annotation.labels]
    if len(shown) < len(labels):
        shown.append(None)
    masks = [example.annotation.mask(label) for label in shown]
    objects = example.annotation.object_map() if with_rims else None
    rimmed = []
    if objects is not None:
        rimmed = [label for label in with_rims if label in shown]
        masks += [rim_mask(np.where(masks[shown.index(k)] == 1, objects, 0)) for k in rimmed]
    for place, mask in enumerate(masks):
        loaded = pipeline({"img": example.picture.pixels, "gt_seg_map": mask})
        masks[place] = loaded["gt_seg_map"]
    image = model.prepare([loaded["img"]])
    batch = torch.from_numpy(np.stack(masks)).to(image.device)
    encoded = model.encode_shots(image, batch)
    shots = {
        label: shot if label is None or (mask.eq(1).any() and model.shows_class(shot)) else {}
        for label, mask, shot in zip(shown, batch, encoded, strict=False)
    }
    return shots, dict(zip(rimmed, encoded[len(shown) :], strict=True))
