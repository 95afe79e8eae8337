from .base_learner import BaseLearnerHead
from .meta_decoder import MetaDecoder
from .prototypical import PrototypicalHead
from .relation import RelationHead
from .sem_ensemble import SEMEnsemble

__all__ = ["BaseLearnerHead", "MetaDecoder", "PrototypicalHead", "RelationHead", "SEMEnsemble"]
