"""The named tensors of one step of training a segmentor."""

from collections.abc import Sequence
from typing import NamedTuple

from .encoded import Encoded


class TrainingStep(NamedTuple):
    """What each of a segmentor's ``extra_losses`` is called with. There are B episodes.

    Attributes:
        batch: The images, masks and classes, under the keys that ``loss`` gets.
        supports: For each episode, what ``merge_shots`` made of its K shots.
        query: What ``encode_query`` made of the queries. Each tensor has B rows.
        outputs: What ``compare`` gave. Each tensor has B rows.
    """

    batch: Encoded
    supports: Sequence[Encoded]
    query: Encoded
    outputs: Encoded
