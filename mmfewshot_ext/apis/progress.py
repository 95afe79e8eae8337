"""The progress bar of a long stage."""

from collections.abc import Iterable
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")


def progress(items: Iterable[T], stage: str, total: int | None = None) -> Iterable[T]:
    """The same items, with a bar on a terminal once they have taken a second."""
    return tqdm(items, stage, total, leave=False, delay=1, disable=None)
