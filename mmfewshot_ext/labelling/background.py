"""Reading and writing files on a second thread, while the model works on the first."""

import contextlib
import itertools
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def in_background(
    function: Callable[[T], R], items: Iterable[T], ahead: int = 1
) -> Generator[R, None, None]:
    """``map`` on a second thread, at most ``ahead`` items in front of the consumer."""
    with ThreadPoolExecutor(1) as pool:
        pending: deque[Future[R]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def read_ahead(items: Iterator[T], ahead: int = 1) -> Generator[T, None, None]:
    """The items of an iterator, none of which is ``None``, made on a second thread."""
    made = in_background(lambda _: next(items, None), itertools.count(), ahead)
    with contextlib.closing(made):
        yield from iter(made.__next__, None)
