from .base_learner import BaseLearnerHead
from .baseline_plus_plus import BaselinePlusPlusHead
from .fitted_linear import FittedLinearHead
from .laplacian_shot import LaplacianShotHead
from .matching import MatchingHead
from .meta_decoder import MetaDecoder
from .prototypical import PrototypicalHead
from .relation import RelationHead
from .sem_ensemble import SEMEnsemble
from .simple_shot import SimpleShotHead
from .tim import TIMHead

__all__ = [
    "BaseLearnerHead",
    "BaselinePlusPlusHead",
    "FittedLinearHead",
    "LaplacianShotHead",
    "MatchingHead",
    "MetaDecoder",
    "PrototypicalHead",
    "RelationHead",
    "SEMEnsemble",
    "SimpleShotHead",
    "TIMHead",
]
