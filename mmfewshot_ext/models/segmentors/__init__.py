from .base import FewShotSegmentor
from .base_and_meta import BaseAndMetaSegmentor
from .dense_matching import DenseMatchingSegmentor
from .frozen_backbone import FrozenBackboneSegmentor
from .meta_learner import MetaLearner

__all__ = [
    "BaseAndMetaSegmentor",
    "DenseMatchingSegmentor",
    "FewShotSegmentor",
    "FrozenBackboneSegmentor",
    "MetaLearner",
]
