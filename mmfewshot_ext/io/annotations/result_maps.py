"""The colours of the label maps that ``segment`` writes, by which they are known again.

A result holds labels, which need not be the values of the masks that it was learned from. So once
it is corrected and joins those masks as an example, it cannot be read in the way that they are.
"""

import colorsys
from collections.abc import Mapping

import numpy as np

from mmfewshot_ext.io.images.decoded import Stored
from mmfewshot_ext.structures import IGNORE

from .masks import COLOUR, Survey, stored_numbers

PALETTE = np.array(
    [(0, 0, 0)]
    + [colorsys.hsv_to_rgb(label * 0.618034 % 1, 0.9, 255) for label in range(IGNORE - 1)]
    + [(255, 255, 255)]
).astype(np.uint8)
"""RGB colours of the labels 0 to 255. Neighbouring labels are far apart in hue."""

_LABELS = {0: 0} | {
    COLOUR | int.from_bytes(PALETTE[label].tobytes(), "big"): label for label in range(1, IGNORE)
}


def colour_of(label: int) -> str:
    """A label's colour as ``#rrggbb``."""
    return f"#{PALETTE[label].tobytes().hex()}"


def find_results(surveys: Mapping[int, Survey]) -> dict[int, dict[int, int]]:
    """Which masks are results, even if saved again as RGB, and the label of each number in them.

    There are none if other masks use these colours too, since they are then the user's own.
    """
    colours = {index: survey.colours or survey.stored for index, survey in surveys.items()}
    results = {i for i, own in colours.items() if any(own) and set(own) <= _LABELS.keys()}
    others = {colour for index in colours.keys() - results for colour in colours[index]}
    if any(_LABELS.get(colour) for colour in others):
        return {}
    return {
        index: dict(zip(surveys[index].stored, (_LABELS[c] for c in colours[index]), strict=True))
        for index in sorted(results)
    }


def read_result(mask: Stored, name: str, labels: Mapping[int, int]) -> np.ndarray:
    """A result as H x W ``uint8`` labels, given what :func:`find_results` says of it."""
    numbers = stored_numbers(mask, name)
    label_map = np.zeros(numbers.shape, np.uint8)
    for number, label in labels.items():
        label_map[numbers == number] = label
    return label_map
