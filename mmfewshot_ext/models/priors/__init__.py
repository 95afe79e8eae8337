"""The priors of a meta learner."""

from .base import Prior
from .best_match import BestMatchPrior

__all__ = ["BestMatchPrior", "Prior"]
