"""The priors of a meta learner."""

from .base import Prior
from .best_match import BestMatchPrior
from .matching import MatchingPrior

__all__ = ["BestMatchPrior", "MatchingPrior", "Prior"]
