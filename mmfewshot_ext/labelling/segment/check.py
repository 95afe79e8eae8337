"""The self-check: each example is predicted from the others, and scored against its own mask."""

import statistics
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from mmfewshot_ext.structures import IGNORE

from .mask_scores import Overlaps, compare, mean_iou, summarise

MAX_FOLDS = 5


def choose_folds(shown: Sequence[Collection[int]]) -> list[list[int]]:
    """Group the examples so that those of each class are spread over the groups.

    Args:
        shown: For each example, the labels of the classes that it marks.

    Returns:
        The examples' places in each group. There is no group if no class has two examples.
    """
    counts = Counter(label for labels in shown for label in labels)
    if max(counts.values(), default=0) < 2:
        return []
    folds: list[list[int]] = [[] for _ in range(min(MAX_FOLDS, len(shown)))]
    held: list[Counter[int]] = [Counter() for _ in folds]

    def rarity(index: int) -> int:
        return min((counts[label] for label in shown[index] if counts[label] > 1), default=10**9)

    for index in sorted(range(len(shown)), key=rarity):
        # Above all, no group should hold all of a class's examples.
        costs = [
            (sum(own[label] / max(counts[label] - 1, 1) for label in shown[index]), len(fold))
            for fold, own in zip(folds, held, strict=True)
        ]
        best = costs.index(min(costs))
        folds[best].append(index)
        held[best].update(shown[index])
    return [sorted(fold) for fold in folds]


def score_example(predicted: np.ndarray, truth: np.ndarray, learned: Collection[int]) -> Overlaps:
    """Score one prediction. The pixels of a class that was not ``learned`` do not count."""
    table = np.full(256, IGNORE, np.uint8)
    table[[0, *learned]] = [0, *learned]
    return compare(predicted, table[truth], learned)


def summarise_check(
    examples: Sequence[tuple[str, Overlaps]], classes: Mapping[int, str]
) -> dict[str, Any]:
    """What a support keeps of the check, given each example's name and score.

    Returns:
        What :func:`summarise` gives. Beside that, ``unchecked`` names the classes with only one
        example, and ``examples`` has each one's ``file``, its ``mIoU``, and under ``disagrees``
        the classes for which it scores far below the others.
    """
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
