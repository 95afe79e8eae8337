"""One object of a label map."""

from typing import NamedTuple

import numpy as np


class MaskObject(NamedTuple):
    """The pixels of one object. They meet at sides or corners, unless a user's mask parts them.

    Attributes:
        label: Its class.
        left: The first column of its box in the image.
        top: The first row of that box.
        mask: The box's pixels as booleans, true on the object.
    """

    label: int
    left: int
    top: int
    mask: np.ndarray

    @property
    def box(self) -> tuple[int, int, int, int]:
        """(x1, y1, x2, y2), where ``x2`` and ``y2`` are the first column and row past it."""
        height, width = self.mask.shape
        return self.left, self.top, self.left + width, self.top + height
