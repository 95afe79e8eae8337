"""What is learned from the examples besides the model's supports: the self-check, and the necks."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from mmseg.structures import SegDataSample

from mmfewshot_ext.evaluation.objects import choose_necks
from mmfewshot_ext.evaluation.self_check import choose_folds, score_example, summarise_check
from mmfewshot_ext.io.annotations import Annotation
from mmfewshot_ext.io.examples import Examples
from mmfewshot_ext.models.base import Entry
from mmfewshot_ext.models.segmentors.base import FewShotSegmentor
from mmfewshot_ext.structures import Encoded

from .seg_shots import Pipeline

HeldOut = Iterable[tuple[int, SegDataSample]]
"""The place of each example, and what the examples outside its fold predict for it."""


class Survey(NamedTuple):
    """The examples' ``folds`` (see :func:`choose_folds`) and ``necks`` (:func:`choose_necks`)."""

    folds: list[list[int]]
    necks: dict[int, float]


def survey(examples: Examples) -> Survey:
    """Look at each annotation once, before the model does."""
    shown = []

    def annotations() -> Iterator[Annotation]:
        for example in examples:
            shown.append(example.annotation.labels)
            yield example.annotation

    necks = choose_necks(annotations())
    return Survey(choose_folds(shown), necks)


def by_name(supports: dict[int, Encoded], classes: dict[int, str]) -> dict[int, Encoded]:
    """The supports in the order of their names, which settles a tie between two classes."""
    return {label: supports[label] for label in sorted(supports, key=classes.__getitem__)}


@torch.no_grad()
def predict_held_out(
    model: FewShotSegmentor,
    pipeline: Pipeline,
    examples: Examples,
    folds: Iterable[tuple[list[int], dict[int, Encoded]]],
) -> HeldOut:
    """Segment each fold's examples as queries, given the supports from the other examples."""
    for fold, supports in folds:
        for index in fold if supports else ():
            loaded = pipeline({"img": examples[index].image})
            query = Entry(loaded, model.encode_query(model.prepare([loaded["img"]])))
            yield index, model.predict(by_name(supports, examples.classes), query)


def score(examples: Examples, held_out: HeldOut) -> dict[str, Any]:
    """The self-check, with each prediction scored at its example's own size."""
    scores = {}
    for index, sample in held_out:
        example = examples[index]
        truth = example.annotation.label_map()
        labels: np.ndarray = sample.pred_sem_seg.data[0].cpu().numpy()
        labels = cv2.resize(labels, truth.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        scores[index] = example.name, score_example(labels, truth, list(sample.confidences))
    return summarise_check([scores[index] for index in sorted(scores)], examples.classes)
