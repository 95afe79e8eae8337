"""Telling how long a long piece of work will take, from its first steps."""

from time import monotonic

PATIENCE = 10.0  # seconds that pass before a forecast, and that must remain for one


class Forecast:
    """Times the ``steps`` of some work, from the moment when it is made."""

    def __init__(self, steps: int):
        self.remaining = steps
        self._done, self._start, self._was_told = 0, monotonic(), False

    def skip(self) -> None:
        """Count a step that needed no work."""
        self.remaining -= 1

    def step(self) -> str | None:
        """Count a step. Once, if the work is long, this returns the time left, as in "3 min"."""
        self.remaining, self._done = self.remaining - 1, self._done + 1
        elapsed = monotonic() - self._start
        left = elapsed / self._done * self.remaining
        if self._was_told or min(elapsed, left) < PATIENCE:
            return None
        self._was_told = True
        if left < 90:
            return f"{left:.0f} s"
        return f"{left / 60:.0f} min" if left < 90 * 60 else f"{left / 3600:.1f} h"
