"""Whole-or-nothing writes, and text files as people save them."""

import contextlib
import csv
import json
import os
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

from mmfewshot_ext.errors import FewShotError

PathLike = str | os.PathLike[str]
PARTIAL_SUFFIX = ".partial"


@contextlib.contextmanager
def atomic_write(path: PathLike) -> Iterator[IO[bytes]]:
    """Open a binary file that takes the place of ``path`` only once it is complete."""
    target = Path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: PathLike, text: str) -> None:
    with atomic_write(path) as file:
        file.write(text.encode(errors="backslashreplace"))


def write_json(path: PathLike, value: object, indent: int | None = 1) -> None:
    write_text(path, json.dumps(value, indent=indent, ensure_ascii=False) + "\n")


@contextlib.contextmanager
def reading(path: PathLike, kind: str) -> Iterator[None]:
    """Turn a failure to open or parse ``path`` into one line that names it."""
    try:
        yield
    except FewShotError:
        raise
    except KeyError as error:
        raise FewShotError(f"{path} is not {kind}: it lacks {error}") from error
    except (OSError, ValueError, TypeError, OverflowError, csv.Error) as error:
        cause = getattr(error, "strerror", None) or error
        raise FewShotError(f"Cannot read {path} as {kind}: {cause}") from error


def read_json(path: PathLike) -> Any:
    with reading(path, "JSON"):
        return json.loads(Path(path).read_bytes())


def read_lines(path: PathLike) -> list[str]:
    """The lines of a UTF-8 file, stripped, without the empty ones."""
    with reading(path, "UTF-8 text"):
        text = Path(path).read_text(encoding="utf-8-sig")
    return [line.strip() for line in text.splitlines() if line.strip()]


def read_table(path: PathLike, columns: Sequence[str]) -> list[tuple[str, ...]]:
    """The named columns of a CSV file. Its header settles the delimiter and the first row."""
    lines = read_lines(path)
    for start, line in enumerate(lines):
        for delimiter in ",;\t|":
            header = [cell.strip().lower() for cell in _split([line], delimiter)[0]]
            if set(columns) <= set(header):
                places = [header.index(column) for column in columns]
                rows = [row for row in _split(lines[start + 1 :], delimiter) if any(row)]
                for row in rows:
                    if len(row) <= max(places) or not all(row[place] for place in places):
                        raise FewShotError(f"{path}: the row {row} lacks {' or '.join(columns)}")
                return [tuple(row[place].strip() for place in places) for row in rows]
    raise FewShotError(f"{path} has no header with the columns {', '.join(columns)}")


def _split(lines: list[str], delimiter: str) -> list[list[str]]:
    return list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
