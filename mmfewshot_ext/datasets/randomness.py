"""Randomness as a function of (seed, index), whatever process asks and in whatever order."""

import contextlib
import functools
import pickle
import random
import zlib
from collections.abc import Iterator

import numpy as np
import torch

EPISODE, ORDER, AUGMENTATION, STEP, CONTROL, VIEW, ABSENCE = range(7)  # independent streams


def generator(stream: int, *keys: int) -> np.random.Generator:
    return np.random.default_rng([stream, *keys])


@functools.lru_cache(maxsize=4)
def _order(seed: int, epoch: int, size: int) -> np.ndarray:
    return generator(ORDER, seed, epoch).permutation(size)


def cycled(seed: int, index: int, size: int) -> int:
    """Place ``index`` of an endless walk through ``range(size)``, shuffled on every pass."""
    epoch, place = divmod(index, size)
    return int(_order(seed, epoch, size)[place])


def seed_globals(stream: int, *keys: int) -> None:
    """Seed the global generators on the CPU, which transforms and dropout draw from."""
    seed = int(generator(stream, *keys).integers(2**32))
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)


def random_state() -> object:
    """A value that changes whenever one of the global generators on the CPU is drawn from."""
    return random.getstate(), pickle.dumps(np.random.get_state()), torch.get_rng_state().tolist()


@contextlib.contextmanager
def keeping_random_state() -> Iterator[None]:
    """Put the global generators on the CPU back as they were."""
    states = random.getstate(), np.random.get_state(), torch.get_rng_state()
    try:
        yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])
        torch.set_rng_state(states[2])


@contextlib.contextmanager
def seeded(stream: int, *keys: int) -> Iterator[None]:
    """:func:`seed_globals` for one block, so that any mmcv transform is reproducible."""
    with keeping_random_state():
        seed_globals(stream, *keys)
        yield


def one_of_views(num_views: int | None, image: str) -> contextlib.AbstractContextManager:
    """Limit the random transforms in a block to one of an image's ``num_views`` fixed outcomes.

    The global generator chooses which. With ``None``, there is no limit.
    """
    if num_views is None:
        return contextlib.nullcontext()
    return seeded(VIEW, zlib.crc32(image.encode()), np.random.randint(num_views))
