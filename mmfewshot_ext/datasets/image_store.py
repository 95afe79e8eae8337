"""Decoded images, kept once for a process and the workers that it forks."""

import mmap
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

_HEADER = 12  # an image's shape, as three int32; zeros until it is stored


class ImageStore:
    """Remembers the H x W x C bytes that ``decode`` returns, for as many as ``max_bytes`` holds.

    Each image has a slot as large as a square on the first one's longer side. Larger images,
    and those without a slot, are decoded every time. The memory is an anonymous shared mapping:
    it is used only as it fills, and needs no room in ``/dev/shm``, which containers keep small.
    """

    def __init__(
        self, images: Sequence[Hashable], decode: Callable[[Any], np.ndarray], max_bytes: int
    ):
        self._arguments = images, decode, max_bytes
        self.decode = decode
        height, width, channels = decode(images[0]).shape if max_bytes else (1, 1, 1)
        size = max(height, width) ** 2 * channels
        count = min(len(images), max_bytes // size)
        self.slots = {image: slot for slot, image in enumerate(images[:count])}
        memory = np.frombuffer(mmap.mmap(-1, count * (_HEADER + size) + 1), np.uint8)
        self.shapes = memory[: count * _HEADER].view(np.int32).reshape(count, 3)
        self.pixels = memory[count * _HEADER : -1].reshape(count, size)

    def __reduce__(self) -> tuple:
        return type(self), self._arguments  # a spawned worker starts a store of its own

    def __getitem__(self, image: Hashable) -> np.ndarray:
        slot = self.slots.get(image)
        if slot is not None and self.shapes[slot].all():
            shape = self.shapes[slot]
            return self.pixels[slot, : shape.prod()].reshape(shape.tolist()).copy()
        pixels = self.decode(image)
        if slot is not None and pixels.size <= self.pixels.shape[1]:
            # Two workers may both get here, and write the same bytes.
            self.pixels[slot, : pixels.size] = pixels.ravel()
            self.shapes[slot] = pixels.shape
        return pixels
