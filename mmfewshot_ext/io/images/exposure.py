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

GROUND = 0.1
"""The share of an image that is taken to be background at least, at its dark or its bright end."""

_BLOCK = 2_000_000  # pixels that are looked at, or converted, at a time
_RUN = 64  # neighbouring values, of which some differ wherever there is any noise
_REACH = 4  # pixels that are this far apart have their own noise, even in a smoothed image
_SPECK = 8  # pixels: chance alone joins fewer


class Look(NamedTuple):
    """The values of an image, in ascending order, and the standard deviation of its ``noise``.

    ``dark`` and ``bright`` lie the share ``GROUND`` from either end. One of them is the background.
    """

    low: float
    dark: float
    bright: float
    high: float
    noise: float
    has_dark_ground: bool = True

    @classmethod
    def of(
        cls,
        pixels: np.ndarray,
        known: np.ndarray,
        has_dark_ground: bool = True,
        share: float = CLIPPED,
    ) -> "Look":
        """Of H x W x C values where they are ``known``, without a ``share`` at each end."""
        step = math.ceil(math.sqrt(np.count_nonzero(known) / pixels.shape[2] / _BLOCK)) or 1
        sample = pixels[::step, ::step][known[::step, ::step]]
        # Even a small image leaves out one whole pixel at each end.
        skipped = min(max(int(sample.size * share), pixels.shape[2]), (sample.size - 1) // 4)
        inner, last = max(int(sample.size * GROUND), skipped), sample.size - 1
        ranks = [skipped, inner, last - inner, last - skipped]
        low, dark, bright, high = np.partition(sample, ranks)[ranks].astype(float).tolist()
        # Brighter parts have more noise, so it is measured on the background's side alone.
        limits = (
            (-math.inf, (dark + high) / 2) if has_dark_ground else ((low + bright) / 2, math.inf)
        )
        return cls(low, dark, bright, high, _noise(pixels, known, step, limits), has_dark_ground)

    @classmethod
    def of_all(cls, looks: Sequence["Look"]) -> "Look":
        """The look of a typical one of some examples."""
        low, dark, bright, high, noise, votes = map(statistics.median, zip(*looks, strict=True))
        return cls(low, dark, bright, high, max(noise, LEAST_NOISE), votes >= 0.5)

    @property
    def ground(self) -> float:
        """The level of the background."""
        return self.dark if self.has_dark_ground else self.bright

    def inverted(self) -> "Look":
        """The look of a picture's negative."""
        high, bright, dark, low = (255 - level for level in self[:4])
        return Look(low, dark, bright, high, self.noise, not self.has_dark_ground)


def _noise(pixels: np.ndarray, known: np.ndarray, step: int, limits: tuple[float, float]) -> float:
    """From the corners of small squares whose mean lies within limits.

    Slopes and straight edges cancel in such a square.
    """

    def squares(reach: int) -> tuple[np.ndarray, np.ndarray]:
        sides = slice(0, -reach, step), slice(reach, None, step)
        corners = [(rows, columns) for rows in sides for columns in sides]
        whole = np.logical_and.reduce([known[corner] for corner in corners])
        first, right, below, last = (pixels[corner][whole].astype(float) for corner in corners)
        return np.abs(first - right - below + last), (first + right + below + last) / 4

    (near, _), (far, means) = squares(1), squares(_REACH)
    far = np.sort(far[(limits[0] <= means) & (means <= limits[1])])
    runs = near[: len(near) // _RUN * _RUN].reshape(-1, _RUN)
    if min(len(runs), len(far) // _RUN) == 0 or runs.any(1).mean() < 0.75:
        return 0
    # Of Gaussian noise, the smaller four fifths of those differences average 1.117 deviations.
    noise = far[: len(far) * 4 // 5].mean() / 1.117
    # In a very dark frame, single counts are rare. They are still only the noise of rounding.
    return float(max(noise, near[near > 0].min() / math.sqrt(12)))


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
    """Give an image the examples' noise and background, as far as its values then fit their range.

    So a blank frame stays blank, and a few bright objects do not dim the others.
    """
    own = Look.of(pixels, known, examples.has_dark_ground, MOST_CLIPPED)
    room = max(examples.high - examples.low, 1)
    gain = min(_ratio(examples.noise, own.noise), _ratio(room, own.high - own.low))
    if gain == math.inf:  # an even ground, on which only what is larger than a speck counts
        _, regions = cv2.connectedComponents((known & (pixels != own.ground)).any(2).view(np.uint8))
        shown = (regions > 0) & (np.bincount(regions.ravel()) >= _SPECK)[regions]
        reach = np.abs(pixels[shown[..., None] & known].astype(float) - own.ground).max(initial=0)
        return own.ground, examples.ground + 0.5, room / reach if reach else 0
    lowest = examples.low + (own.ground - own.low) * gain
    highest = examples.high - (own.high - own.ground) * gain
    return own.ground, min(max(examples.ground, lowest), highest) + 0.5, gain


def _ratio(wanted: float, size: float) -> float:
    return wanted / size if size else math.inf
