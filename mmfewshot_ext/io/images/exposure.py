"""Showing values of more than 8 bits as a picture: by themselves, or as the examples look."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

CLIPPED = 0.001
"""The share of an image's values that lies beyond black, and again beyond white."""
MOST_CLIPPED = 0.02
"""Likewise at most, where an image is shown as the examples look."""
LEAST_NOISE = 1.0
"""The noise that is allowed even if the examples have none, in levels of a picture."""

_BLOCK = 2_000_000  # pixels that are looked at, or converted, at a time
_RUN = 64  # neighbouring values whose noise is averaged


class Look(NamedTuple):
    """The ``low``, ``middle`` and ``high`` values of an image, and the size of its ``noise``."""

    low: float
    middle: float
    high: float
    noise: float

    @classmethod
    def of(cls, pixels: np.ndarray, known: np.ndarray, share: float = CLIPPED) -> "Look":
        """Of H x W x C values where they are ``known``, without a ``share`` at each end."""
        step = math.ceil(math.sqrt(np.count_nonzero(known) / pixels.shape[2] / _BLOCK)) or 1
        sample = pixels[::step, ::step][known[::step, ::step]]
        # Even a small image leaves out one whole pixel at each end.
        skipped = min(max(int(sample.size * share), pixels.shape[2]), (sample.size - 1) // 4)
        ranks = [skipped, sample.size // 2, sample.size - 1 - skipped]
        low, middle, high = np.partition(sample, ranks)[ranks].astype(float).tolist()
        return cls(low, middle, high, _noise(pixels, known, step))

    @classmethod
    def of_all(cls, looks: Sequence["Look"]) -> "Look":
        """The look of a typical one of some examples."""
        low, middle, high, noise = map(statistics.median, zip(*looks, strict=True))
        return cls(low, middle, high, max(noise, LEAST_NOISE))


def _noise(pixels: np.ndarray, known: np.ndarray, step: int) -> float:
    """The standard deviation of the noise, from squares of 2 x 2 pixels.

    Slopes and straight edges cancel in each square. The quieter runs of squares hold no object.
    """
    sides = slice(0, -1, step), slice(1, None, step)
    corners = [(rows, columns) for rows in sides for columns in sides]
    whole = np.logical_and.reduce([known[corner] for corner in corners])
    first, right, below, last = (pixels[corner][whole].astype(np.float64) for corner in corners)
    changes = np.abs(first - right - below + last)
    if len(changes) < _RUN:
        return 0
    runs = changes[: len(changes) // _RUN * _RUN].reshape(-1, _RUN).mean(1)
    noise = np.quantile(runs, 0.25) * math.sqrt(math.pi / 8)
    # In a very dark frame, single counts are rare. They are still only the noise of rounding.
    return float(noise and max(noise, changes[changes > 0].min() / math.sqrt(12)))


def to_8_bits(pixels: np.ndarray, known: np.ndarray, examples: Look | None) -> np.ndarray:
    """Map H x W x C values linearly onto 0 to 255. Those that are not ``known`` become black.

    The result does not depend on the bit depth, the gain, the offset or a hot pixel. All bands
    share one line, which keeps their colours. Without ``examples``, the values fill the range.
    """
    if examples:
        origin, level, gain = _line_like(examples, pixels, known)
    else:
        origin, level, gain = _line_over(Look.of(pixels, known), 0.5, 255.5)
    picture, rows = np.zeros(pixels.shape, np.uint8), max(_BLOCK // pixels.shape[1], 1)
    for top in range(0, len(pixels), rows):
        block = slice(top, top + rows)
        offsets = pixels[block].astype(np.float64) - origin
        # As the range shrinks to nothing, the line becomes a step.
        levels = offsets * gain if gain < math.inf else np.sign(offsets) * 255
        np.copyto(picture[block], (levels + level).clip(0, 255), "unsafe", known[block])
    return picture


def _line_over(own: Look, black: float, white: float) -> tuple[float, float, float]:
    """A value, its level in the picture, and the gain, which take a range onto another."""
    return (own.low + own.high) / 2, (black + white) / 2, _ratio(white - black, own.high - own.low)


def _line_like(examples: Look, pixels: np.ndarray, known: np.ndarray) -> tuple[float, float, float]:
    """Give an image the examples' noise and middle, as far as its values then fit their range.

    So a blank frame stays blank, and a few bright objects do not dim the others.
    """
    own = Look.of(pixels, known, MOST_CLIPPED)
    room = max(examples.high - examples.low, 1)
    gain = min(_ratio(examples.noise, own.noise), _ratio(room, own.high - own.low))
    if gain == math.inf:  # an even ground, on which only what is larger than a speck counts
        offsets = np.where(known, pixels.astype(np.float32) - own.middle, 0)
        reach = np.ptp(cv2.medianBlur(offsets, 3)).item()
        return own.middle, examples.middle + 0.5, room / reach if reach else 0
    lowest = examples.low + (own.middle - own.low) * gain
    highest = examples.high - (own.high - own.middle) * gain
    return own.middle, min(max(examples.middle, lowest), highest) + 0.5, gain


def _ratio(wanted: float, size: float) -> float:
    return wanted / size if size else math.inf
