from .base import FewShotSegmentor
from .base_and_meta import BaseAndMetaSegmentor
from .dense_matching import DenseMatchingSegmentor
from .frozen_backbone import FrozenBackboneSegmentor
from .hdmnet import HDMNet, HDMNetEnsemble
from .hsnet import HSNet
from .meta_learner import MetaLearner
from .pfenet import PFENetDecoder

__all__ = [
    "BaseAndMetaSegmentor",
    "DenseMatchingSegmentor",
    "FewShotSegmentor",
    "FrozenBackboneSegmentor",
    "HDMNet",
    "HDMNetEnsemble",
    "HSNet",
    "MetaLearner",
    "PFENetDecoder",
]
