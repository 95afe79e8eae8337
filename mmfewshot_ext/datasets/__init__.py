"""Readers say which images show which class, and one sampler turns that into episodes."""

from . import readers, transforms
from .base_classes import BaseClassDataset
from .classification import ClsEpisodeDataset
from .episodes import EpisodeDataset
from .segmentation import SegEpisodeDataset

__all__ = [
    "BaseClassDataset",
    "ClsEpisodeDataset",
    "EpisodeDataset",
    "SegEpisodeDataset",
    "readers",
    "transforms",
]
