"""The difference between two models on the same episodes."""

from collections.abc import Sequence

import numpy as np

from .base import Record
from .iou import iou

RESAMPLES = 1000


def paired_difference(
    first: Sequence[Sequence[Record]], second: Sequence[Sequence[Record]]
) -> tuple[float, float, float]:
    """``second - first`` in mIoU or accuracy, and its 95 % interval.

    Each argument holds the records of every fold. The interval is a bootstrap that draws the
    same episodes for both models, so it covers the choice of episodes from these images: not
    the choice of images, nor the luck of training.
    """
    rng = np.random.default_rng(0)
    differences = []
    for ours, theirs in zip(first, second, strict=True):
        count = len(ours)
        resampled = rng.multinomial(count, np.full(count, 1 / count), RESAMPLES)
        weights = np.vstack([np.ones(count), resampled])
        differences.append(_scores(theirs, weights) - _scores(ours, weights))
    observed, *samples = np.mean(differences, axis=0)
    low, high = np.percentile(samples, [2.5, 97.5])
    return float(observed), float(low), float(high)


def _scores(records: Sequence[Record], weights: np.ndarray) -> np.ndarray:
    """The score under each row of weights on the episodes."""
    if "accuracy" in records[0]:
        return weights @ [record["accuracy"] for record in records] / len(records)
    classes = np.array([record["class_id"] for record in records])
    overlaps = np.array([record["foreground"] for record in records])
    totals = np.array([weights[:, classes == c] @ overlaps[classes == c] for c in set(classes)])
    drawn = totals[..., 1] > 0
    return iou(totals).sum(0) / np.maximum(drawn.sum(0), 1)
