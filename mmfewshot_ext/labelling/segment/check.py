"""The self-check: each example is predicted from the others, and scored against its own mask."""

import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import cv2
import numpy as np
from mmseg.structures import SegDataSample

from mmfewshot_ext.structures import IGNORE

from .examples import Examples
from .mask_scores import Overlaps, compare, mean_iou, summarise
from .measures import Ruler
from .parting import part_objects
from .survey import ExampleSurvey


def score_check(
    examples: Examples, held_out: Iterable[tuple[int, SegDataSample]], survey: ExampleSurvey
) -> dict[str, Any]:
    """The self-check, from the place of each example and what the others predict for it.

    Returns:
        What :func:`summarise` gives. Beside that, ``unchecked`` names the classes with only one
        example, and ``marked`` is the share of the examples' pixels that are not ignored.
        ``examples`` has each one's ``file``, its ``mIoU``, and under ``disagrees`` the classes
        for which it scores far below the others.
    """
    scores, marked = {}, []
    for index, sample in held_out:
        example = examples[index]
        truth = example.annotation.label_map()
        labels, parts = part_objects(sample, survey.small_objects)
        size = truth.shape[::-1]
        labels = cv2.resize(labels, size, interpolation=cv2.INTER_NEAREST_EXACT)
        if parts is not None:
            parts = cv2.resize(parts, size, interpolation=cv2.INTER_NEAREST_EXACT)
        ruler = Ruler(
            {label: examples.classes[label] for label in sample.confidences}, survey.necks
        )
        scores[index] = example.name, compare(labels, parts, example.annotation, ruler)
        marked.append(np.count_nonzero(truth != IGNORE) / truth.size)
    check = _summarise([scores[index] for index in sorted(scores)], examples.classes)
    return check | {"marked": round(statistics.fmean(marked or [1]), 4)}


def _summarise(examples: list[tuple[str, Overlaps]], classes: Mapping[int, str]) -> dict[str, Any]:
    scored = {label for _, own in examples for label, each in own.items() if each.true}
    images = [{label: own[label] for label in own if label in scored} for _, own in examples]
    odd = {label: _disagreeing(images, label) for label in classes if label in scored}
    rows = [
        {
            "file": name,
            "mIoU": mean_iou(images[index]),
            "disagrees": [classes[label] for label in odd if index in odd[label]],
        }
        for index, (name, _) in enumerate(examples)
    ]
    unchecked = [name for label, name in classes.items() if label not in scored]
    return summarise(images, classes) | {"unchecked": unchecked, "examples": rows}


def _disagreeing(images: Sequence[Overlaps], label: int) -> set[int]:
    """The examples that score under half of what is usual for a class, and by many pixels.

    An example that lacks the class is among them if much of the class is found on it.
    """
    marked = [image[label] for image in images if label in image and image[label].true]
    if len(marked) < 2:
        return set()
    usual_iou = statistics.median(each.iou for each in marked)
    usual_area = statistics.median(each.true for each in marked)
    return {
        index
        for index, image in enumerate(images)
        if (each := image.get(label))
        and (len(marked) > 2 or not each.true)  # of two examples, either could be the odd one
        and each.iou < min(usual_iou / 2, usual_iou - 25)
        and each.either - each.both > usual_area / 4
    }
