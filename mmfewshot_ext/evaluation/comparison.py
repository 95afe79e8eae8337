"""The difference between two models on the same episodes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from .base import Record
from .iou import iou

RESAMPLES = 1000


Run = Sequence[Sequence[Record]]
"""The records of one trained model, or one model for each fold, by fold."""


class Difference(NamedTuple):
    """In mIoU or accuracy, with the ends of its 95 % interval if it has one."""

    value: float
    interval: tuple[float, float] | None

    def __str__(self) -> str:
        if self.interval is None:
            return f"{self.value:+.2f} (no interval from one seed)"
        return f"{self.value:+.2f} ({self.interval[0]:+.2f} to {self.interval[1]:+.2f})"


def paired_difference(first: Sequence[Run], second: Sequence[Run]) -> tuple[float, float, float]:
    """``second - first`` in mIoU or accuracy, and the ends of its 95 % interval.

    Each argument holds a run for each training seed. The interval covers the choice of episodes
    from these images, by a bootstrap that draws the same episodes for both models. For a side
    with several runs it also covers the luck of training, by Welch's t on their scores. It does
    not cover the choice of images.
    """
    rng = np.random.default_rng(0)
    weights = []
    for records in first[0]:
        count = len(records)
        resampled = rng.multinomial(count, np.full(count, 1 / count), RESAMPLES)
        weights.append(np.vstack([np.ones(count), resampled]))
    # For each side, runs x (the episodes as they are, then each resample)
    before, after = (
        np.array([np.mean(list(map(_scores, run, weights)), axis=0) for run in side])
        for side in (first, second)
    )
    observed, *samples = after.mean(0) - before.mean(0)
    # Each source of chance, as a variance and its degrees of freedom
    sources = [(np.var(samples), RESAMPLES)]
    sources += [(x[:, 0].var(ddof=1) / len(x), len(x) - 1) for x in (before, after) if len(x) > 1]
    variance = sum(part for part, _ in sources)
    if variance < 1e-20:
        return float(observed), float(observed), float(observed)
    freedom = variance**2 / sum(part**2 / degrees for part, degrees in sources)
    half = stdtrit(freedom, 0.975) * variance**0.5
    return float(observed), float(observed - half), float(observed + half)


def _scores(records: Sequence[Record], weights: np.ndarray) -> np.ndarray:
    """The score under each row of weights on the episodes."""
    if "accuracy" in records[0]:
        return weights @ [record["accuracy"] for record in records] / len(records)
    classes = np.array([record["class_id"] for record in records])
    overlaps = np.array([record["foreground"] for record in records])
    totals = np.array([weights[:, classes == c] @ overlaps[classes == c] for c in set(classes)])
    drawn = totals[..., 1] > 0
    return iou(totals).sum(0) / np.maximum(drawn.sum(0), 1)
