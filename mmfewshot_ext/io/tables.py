"""Rows of results, as JSON for programs or as CSV for spreadsheets."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from mmfewshot_ext.io.files import PathLike, write_json, write_text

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


def write_table(path: PathLike, columns: Sequence[str], rows: Sequence[Mapping]) -> None:
    """In the format of the path's suffix."""
    if Path(path).suffix.lower() == ".json":
        write_json(path, rows)
        return
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerow(columns)
    for row in rows:
        cells = (row[column] for column in columns)
        writer.writerow(as_text(cell) if isinstance(cell, str) else cell for cell in cells)
    text = buffer.getvalue()
    # Without the byte-order mark, Excel reads UTF-8 in the system's legacy encoding.
    write_text(path, text if text.isascii() else "\ufeff" + text)
