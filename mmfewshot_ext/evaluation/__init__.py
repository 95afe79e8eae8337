"""Metrics over test episodes."""

from .accuracy import EpisodeAccuracy
from .base import EpisodeMetric, predicted_mask
from .iou import BaselineIoU, EpisodeIoU, GeneralizedIoU

__all__ = [
    "BaselineIoU",
    "EpisodeAccuracy",
    "EpisodeIoU",
    "EpisodeMetric",
    "GeneralizedIoU",
    "predicted_mask",
]
