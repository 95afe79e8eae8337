"""Readers say which images show which class, and one sampler turns that into episodes."""

from . import authors_transforms, readers, transforms
from .base_classes import BaseClassDataset
from .class_images import ClsImageDataset
from .classification import ClsEpisodeDataset
from .episodes import EpisodeDataset
from .segmentation import SegEpisodeDataset

__all__ = [
    "BaseClassDataset",
    "ClsEpisodeDataset",
    "ClsImageDataset",
    "EpisodeDataset",
    "SegEpisodeDataset",
    "authors_transforms",
    "readers",
    "transforms",
]
