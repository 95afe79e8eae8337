"""The progress bar of a long stage."""

from collections.abc import Iterable
from typing import TypeVar

from tqdm import tqdm

from mmfewshot_ext.errors import PROGRESS_DELAY

T = TypeVar("T")


def progress(items: Iterable[T], stage: str, total: int | None = None) -> Iterable[T]:
    """The same items, with a bar on a terminal unless they take only a moment."""
    return tqdm(items, stage, total, leave=False, delay=PROGRESS_DELAY, disable=None)
