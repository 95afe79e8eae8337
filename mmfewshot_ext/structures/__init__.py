"""What flows between the parts."""

from .encoded import Encoded, stack, stack_images, unbind
from .episode import IGNORE, Episode, Item, LoadedEpisode, with_samples
from .provenance import UNVERIFIED, Provenance
from .training_step import TrainingStep

__all__ = [
    "IGNORE",
    "UNVERIFIED",
    "Encoded",
    "Episode",
    "Item",
    "LoadedEpisode",
    "Provenance",
    "TrainingStep",
    "stack",
    "stack_images",
    "unbind",
    "with_samples",
]
