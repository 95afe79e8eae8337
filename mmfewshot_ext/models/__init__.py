"""Models and their parts. Importing this package registers them."""

from . import (
    backbones,
    classifiers,
    data_preprocessor,
    fitted,
    heads,
    losses,
    necks,
    priors,
    segmentors,
)
from .base import FewShotModel
from .layers import self_attention

__all__ = [
    "FewShotModel",
    "backbones",
    "classifiers",
    "data_preprocessor",
    "fitted",
    "heads",
    "losses",
    "necks",
    "priors",
    "segmentors",
    "self_attention",
]
