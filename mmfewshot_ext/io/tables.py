"""Rows of results, as JSON for programs or as CSV for spreadsheets."""

import codecs
import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from mmfewshot_ext.io.files import PathLike, atomic_write

SUFFIXES = (".csv", ".json")

_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(ch|il|e|y|t)?"
_PLAIN_INTEGER = re.compile(r"0|[1-9][0-9]{0,10}")
_CONVERTED = re.compile(
    rf"""[=+\-@'\t\r].* | \s+[=+\-@].*  # a formula, or the mark that we add
    | [\s$(]*[.,]?\d[\d\s.,:/%)-]* (e[+-]?\d+|[ap]m)?  # a number, a date or a time
    | true | false | {_MONTH}[ -]?\d+ | \d+[ -]?{_MONTH}""",
    re.IGNORECASE | re.VERBOSE | re.DOTALL,
)


def as_text(name: str) -> str:
    """Put an apostrophe before a name that a spreadsheet would run or change, such as 007."""
    return f"'{name}" if _CONVERTED.fullmatch(name) and not _PLAIN_INTEGER.fullmatch(name) else name


class Layout(NamedTuple):
    """The form of a file that lists rows, in parts, so that it can grow a row at a time."""

    head: bytes
    row: Callable[[Mapping[str, Any]], bytes]
    separator: bytes = b""
    tail: bytes = b""

    def body(self, rows: Iterable[Mapping[str, Any]]) -> bytes:
        """The file up to its tail."""
        return self.head + self.separator.join(map(self.row, rows))


def json_layout(around: Mapping[str, Any] | None = None, key: str = "") -> Layout:
    """A JSON list with a row on each line: alone, or under ``key`` at the end of ``around``."""
    head, tail = _json([] if around is None else {**around, key: []}, 1).rsplit(b"[]", 1)
    return Layout(head + b"[", lambda row: b"\n  " + _json(row), b",", b"\n ]" + tail + b"\n")


def _json(value: object, indent: int | None = None) -> bytes:
    return json.dumps(value, indent=indent, ensure_ascii=False).encode(errors="backslashreplace")


def csv_layout(columns: Sequence[str], texts: Iterable[object]) -> Layout:
    """A CSV file in which names stay text. ``texts`` are those that its cells will hold."""

    def line(cells: Iterable[object]) -> bytes:
        buffer = io.StringIO()
        csv.writer(buffer).writerow(cells)
        return buffer.getvalue().encode(errors="backslashreplace")

    def row(values: Mapping[str, Any]) -> bytes:
        cells = (values.get(column) for column in columns)
        return line(as_text(cell) if isinstance(cell, str) else cell for cell in cells)

    # Without the byte-order mark, Excel reads UTF-8 in the system's legacy encoding.
    is_ascii = all(str(text).isascii() for text in (*columns, *texts))
    return Layout((b"" if is_ascii else codecs.BOM_UTF8) + line(columns), row)


def table_layout(path: PathLike, columns: Sequence[str], texts: Iterable[object]) -> Layout:
    """JSON or CSV, as the path's suffix says."""
    return json_layout() if Path(path).suffix.lower() == ".json" else csv_layout(columns, texts)


def write_table(path: PathLike, columns: Sequence[str], rows: Sequence[Mapping]) -> None:
    """Write all rows at once, as JSON or CSV by the path's suffix."""
    layout = table_layout(path, columns, (cell for row in rows for cell in row.values()))
    with atomic_write(path) as file:
        file.write(layout.body(rows) + layout.tail)
