"""How a support from release 0.2.0 differs, so that it still gives the masks that it gave.

It reads other blocks, from larger tiles. It has no colour rule, and its head does not take the
score of a pixel's colour. Its regression has one output for a patch, which its shape tells. Its
matcher gets no more say in a foreign scene.
"""

from mmfewshot_ext.structures import Encoded

from .views import READING, Reading

LEGACY_READING = Reading(detail=(1, 3), context=(4,), density=1.0)


def is_legacy(support: Encoded) -> bool:
    return "colour_say" not in support


def reading_of(support: Encoded) -> Reading:
    return LEGACY_READING if is_legacy(support) else READING
