"""The error that users are meant to read."""

from collections.abc import Iterable

PROGRESS_DELAY = 0.5
"""The seconds that a stage may take before its progress bar appears."""


class FewShotError(ValueError):
    """Bad input or settings. The last line of the message gives the cause and the file."""


def some_of(names: Iterable[object], limit: int = 8) -> str:
    """List the first few of many names, for a one-line message."""
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - limit} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + rest


def counted(number: int, noun: str) -> str:
    """Such as "1 image" or "1,200 images"."""
    return f"1 {noun}" if number == 1 else f"{number:,} {noun}s"


def one_line(error: BaseException) -> str:
    """Any exception as one line. Those that are not ours are named by their type."""
    message = str(error).strip()
    if "Original Traceback" in message:  # raised in a data worker, whose last line says why
        return message.splitlines()[-1].removeprefix(f"{__name__}.FewShotError: ")
    message = " ".join(message.split())
    return message if isinstance(error, FewShotError) else f"{type(error).__name__}: {message}"
