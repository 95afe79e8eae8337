"""A bounded cache that knows all the requests that it will get."""

import heapq
from collections import deque
from collections.abc import Hashable, Iterable, Sequence
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")


class PlannedCache(Generic[Key, Value]):
    """Keeps a value only until its last use, and when full drops the one needed furthest ahead.

    Args:
        plan: The keys of each step.
        max_bytes: The bound between steps.
    """

    def __init__(self, plan: Sequence[Iterable[Key]], max_bytes: float):
        self.max_bytes = max_bytes
        self.bytes = 0
        self._uses: dict[Key, deque[int]] = {}
        for step, keys in enumerate(plan):
            for key in set(keys):
                self._uses.setdefault(key, deque()).append(step)
        self._values: dict[Key, tuple[Value, int]] = {}
        self._furthest: list[tuple[int, int, Key]] = []
        self._count = 0

    def take(self, key: Key) -> tuple[Value, int] | None:
        """Use ``key`` for this step: remove and return its value and size, if it is there."""
        self._uses[key].popleft()
        found = self._values.pop(key, None)
        self.bytes -= found[1] if found else 0
        return found

    def put(self, key: Key, value: Value, size: int) -> None:
        """Offer a value that this step has used."""
        if not self._uses[key]:
            return
        self._values[key] = value, size
        self.bytes += size
        self._count += 1
        heapq.heappush(self._furthest, (-self._uses[key][0], self._count, key))
        # Entries of past steps sink below all live ones, so the top of the heap is live.
        while self.bytes > self.max_bytes:
            self.bytes -= self._values.pop(heapq.heappop(self._furthest)[2])[1]
