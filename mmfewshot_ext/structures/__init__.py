"""What flows between the parts."""

from .encoded import Encoded, stack, unbind
from .episode import IGNORE, Episode, Item
from .provenance import Provenance

__all__ = ["IGNORE", "Encoded", "Episode", "Item", "Provenance", "stack", "unbind"]
