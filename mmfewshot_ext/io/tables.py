"""Rows of results, as JSON for programs or as CSV for spreadsheets."""

import codecs
import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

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


def json_rows(rows: Iterable[Mapping], around: Mapping | None = None, key: str = "") -> bytes:
    """A JSON list with a row on each line: alone, or under ``key`` at the end of ``around``."""
    head, tail = _json([] if around is None else {**around, key: []}, 1).rsplit(b"[]", 1)
    lines = b",".join(b"\n  " + _json(row) for row in rows)
    return head + b"[" + lines + b"\n ]" + tail + b"\n"


def _json(value: object, indent: int | None = None) -> bytes:
    return json.dumps(value, indent=indent, ensure_ascii=False).encode(errors="backslashreplace")


def csv_writer(
    file: IO[bytes], columns: Sequence[str], texts: Iterable[object]
) -> Callable[[Mapping[str, Any]], object]:
    """Start a CSV file in which names stay text, and return what adds a row to it.

    ``texts`` are those that its cells will hold.
    """
    # Without the byte-order mark, Excel reads UTF-8 in the system's legacy encoding.
    if not all(str(text).isascii() for text in (*columns, *texts)):
        file.write(codecs.BOM_UTF8)
    writer = csv.writer(codecs.getwriter("utf-8")(file, "backslashreplace"))
    writer.writerow(columns)
    return lambda row: writer.writerow(_cell(row.get(column)) for column in columns)


def _cell(value: object) -> object:
    return as_text(value) if isinstance(value, str) else value


def table_bytes(path: PathLike, columns: Sequence[str], rows: Sequence[Mapping]) -> bytes:
    """Rows as JSON or CSV, by the path's suffix."""
    if Path(path).suffix.lower() == ".json":
        return json_rows(rows)
    file = io.BytesIO()
    add_row = csv_writer(file, columns, (cell for row in rows for cell in row.values()))
    for row in rows:
        add_row(row)
    return file.getvalue()


def write_table(path: PathLike, columns: Sequence[str], rows: Sequence[Mapping]) -> None:
    with atomic_write(path) as file:
        file.write(table_bytes(path, columns, rows))
