"""Metrics over test episodes."""

from .accuracy import EpisodeAccuracy
from .base import EpisodeMetric
from .iou import BaselineIoU, EpisodeIoU, GeneralizedIoU

__all__ = ["BaselineIoU", "EpisodeAccuracy", "EpisodeIoU", "EpisodeMetric", "GeneralizedIoU"]
