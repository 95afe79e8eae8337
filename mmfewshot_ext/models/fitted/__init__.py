"""The default segmentor, which is fitted to the pixels of its examples."""

from .segmentor import FittedSegmentor

__all__ = ["FittedSegmentor"]
