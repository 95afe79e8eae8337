"""Decoded images, kept once for a process and the workers that it forks."""

import mmap
from collections.abc import Callable, Sequence

import numpy as np


class ImageStore:
    """Remembers what ``decode`` returns, for as many images as ``max_bytes`` holds.

    The memory is an anonymous shared mapping: it is used only as it fills, and unlike shared
    tensors it needs no room in ``/dev/shm``, which containers keep small.
    """

    def __init__(self, images: Sequence[str], decode: Callable[[str], np.ndarray], max_bytes: int):
        self._arguments = images, decode, max_bytes
        self.decode = decode
        sample = decode(images[0])
        count = min(len(images), max_bytes // sample.nbytes)
        self.slots = {image: slot for slot, image in enumerate(images[:count])}
        memory = np.frombuffer(mmap.mmap(-1, count * (sample.nbytes + 1) + 1), np.uint8)
        self.filled = memory[:count]
        self.pixels = memory[count:-1].reshape(count, *sample.shape)

    def __reduce__(self) -> tuple:
        return type(self), self._arguments  # a spawned worker starts a store of its own

    def __getitem__(self, image: str) -> np.ndarray:
        slot = self.slots.get(image)
        if slot is None:
            return self.decode(image)
        if not self.filled[slot]:  # two workers may both get here, and write the same bytes
            self.pixels[slot] = self.decode(image)
            self.filled[slot] = 1
        return self.pixels[slot].copy()
