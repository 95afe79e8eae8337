"""Learning from the examples: the supports, their self-check, and whether objects touch."""

import statistics
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from mmseg.structures import SegDataSample

from mmfewshot_ext.io.annotations.image_annotation import Annotation
from mmfewshot_ext.labelling.progress import progress
from mmfewshot_ext.models.base import Entry
from mmfewshot_ext.models.fitted import FittedSegmentor
from mmfewshot_ext.models.segmentors.base import FewShotSegmentor
from mmfewshot_ext.structures import IGNORE, Encoded

from .check import choose_folds, score_example, summarise_check
from .examples import Examples
from .objects import choose_necks
from .shots import Pipeline, collect_shots, encode_folds, without

DESCRIPTORS = "descriptors"
"""Among a support's shared tensors, those of its examples, if the model describes images."""

HeldOut = Iterable[tuple[int, SegDataSample]]
"""The place of each example, and what the examples outside its fold predict for it."""


class Learned(NamedTuple):
    """What a model makes of the examples, under the names that :class:`Support` has for it."""

    encoded: dict[int, Encoded]
    shared: Encoded
    necks: dict[int, float]
    check: dict[str, Any] | None


@torch.no_grad()
def learn(model: FewShotSegmentor, pipeline: Pipeline, examples: Examples, check: bool) -> Learned:
    """Encode each example once, and merge them: all together and, to ``check``, in folds."""
    folds, necks = _survey(examples)
    folds, shared = folds if check else [], {}
    if isinstance(model, FittedSegmentor):
        encoded, shared[DESCRIPTORS], held_out = _fit(model, pipeline, examples, folds)
    else:
        encoded, *partial = encode_folds(model, pipeline, examples, folds)
        held_out = _predict_held_out(model, pipeline, examples, zip(folds, partial, strict=True))
    return Learned(encoded, shared, necks, _score(examples, held_out) if check else None)


def _survey(examples: Examples) -> tuple[list[list[int]], dict[int, float]]:
    """The folds and the necks, from one look at each annotation."""
    shown = []

    def annotations() -> Iterator[Annotation]:
        for example in progress(examples, "Reading the masks"):
            shown.append(example.annotation.labels)
            yield example.annotation

    necks = choose_necks(annotations())
    return choose_folds(shown), necks


def by_name(supports: dict[int, Encoded], classes: dict[int, str]) -> dict[int, Encoded]:
    """The supports in the order of their names, which settles a tie between two classes."""
    return {label: supports[label] for label in sorted(supports, key=classes.__getitem__)}


def _fit(
    model: FittedSegmentor, pipeline: Pipeline, examples: Examples, folds: list[list[int]]
) -> tuple[dict[int, Encoded], torch.Tensor, HeldOut]:
    """The supports, the examples' descriptors, and held-out predictions from the same features."""
    shots = collect_shots(model, pipeline, examples, list(examples.classes))
    first = {shot.example: shot.encoded for own in shots.values() for shot in own}
    keys = {index: int(shot["key"]) for index, shot in first.items()}
    groups = [{keys[index] for index in fold if index in keys} for fold in folds]
    fit = model.fit(without(shots, []), groups, progress)
    by_key = {keys[index]: shot["whole"][0, -1].mean((1, 2)) for index, shot in first.items()}
    held_out = [(index, fit.held_out[key]) for index, key in keys.items() if key in fit.held_out]
    descriptors = F.normalize(torch.stack([by_key[key] for key in sorted(by_key)]))
    return fit.supports, descriptors, held_out


def _predict_held_out(
    model: FewShotSegmentor,
    pipeline: Pipeline,
    examples: Examples,
    folds: Iterable[tuple[list[int], dict[int, Encoded]]],
) -> HeldOut:
    """Segment each fold's examples as queries, given the supports from the other examples."""
    for fold, supports in progress(list(folds), "Checking"):
        for index in fold if supports else ():
            loaded = pipeline({"img": examples[index].image})
            query = Entry(loaded, model.encode_query(model.prepare([loaded["img"]])))
            yield index, model.predict(by_name(supports, examples.classes), query)


def _score(examples: Examples, held_out: HeldOut) -> dict[str, Any]:
    """The self-check, with each prediction scored at its example's own size.

    Its ``marked`` is the share of the examples' pixels that are not ignored.
    """
    scores, marked = {}, []
    for index, sample in held_out:
        example = examples[index]
        truth = example.annotation.label_map()
        labels: np.ndarray = sample.pred_sem_seg.data[0].cpu().numpy()
        labels = cv2.resize(labels, truth.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        scores[index] = example.name, score_example(labels, truth, list(sample.confidences))
        marked.append(np.count_nonzero(truth != IGNORE) / truth.size)
    check = summarise_check([scores[index] for index in sorted(scores)], examples.classes)
    return check | {"marked": round(statistics.fmean(marked or [1]), 4)}
