from .base import FewShotSegmentor
from .base_and_meta import BaseAndMetaSegmentor
from .dense_matching import DenseMatchingSegmentor

__all__ = ["BaseAndMetaSegmentor", "DenseMatchingSegmentor", "FewShotSegmentor"]
