"""The error that users are meant to read."""

from collections.abc import Iterable


class FewShotError(ValueError):
    """Bad input or settings. The last line of the message gives the cause and the file."""


def some_of(names: Iterable[object], limit: int = 8) -> str:
    """List the first few of many names, for a one-line message."""
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - limit} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + rest
