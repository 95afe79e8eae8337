"""Whole-or-nothing writes, and text files as people save them."""

import contextlib
import csv
import json
import os
import tempfile
import uuid
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import filelock
import numpy as np

from mmfewshot_ext.errors import FewShotError

PathLike = str | os.PathLike[str]
PARTIAL_SUFFIX = ".partial"
MAX_DEPTH = 100
"""How deeply the lists and objects of a JSON file may be nested."""

_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))


@contextlib.contextmanager
def atomic_write(path: PathLike, draft: str | None = None) -> Iterator[IO[bytes]]:
    """Open a binary file that takes the place of ``path`` only once it is complete.

    Args:
        path: The file to write. Its folder is made if it is missing.
        draft: The name of the file until then. The default is a random, hidden one.
    """
    target = Path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(draft or f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """Hold a lock file, or stop at once if another run holds it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(path, timeout=0, thread_local=False)
    try:
        lock.acquire()
    except filelock.Timeout as error:
        raise FewShotError(f"Another run is writing its results to {path.parent}") from error
    try:
        yield
    finally:
        with contextlib.suppress(OSError):  # Windows deletes it on release instead
            path.unlink()
        lock.release()


def write_text(path: PathLike, text: str) -> None:
    with atomic_write(path) as file:
        file.write(text.encode(errors="backslashreplace"))


def write_json(path: PathLike, value: object, indent: int | None = 1) -> None:
    """Write plain data, which may hold NumPy's numbers, as mmseg's metrics do."""
    text = json.dumps(value, indent=indent, ensure_ascii=False, default=np.generic.item)
    write_text(path, text + "\n")


def check_writable(path: PathLike) -> None:
    """Refuse an output file that could not be written. Nothing is left behind."""
    if os.path.isdir(path):
        raise FewShotError(f"The output {path} is a folder")
    folder = next(parent for parent in Path(path).absolute().parents if os.path.lexists(parent))
    if not folder.is_dir():
        raise FewShotError(f"Cannot write {path}: {folder} is a file, not a folder")
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise FewShotError(f"Cannot write {path} in {folder}: {error.strerror}") from error


def check_replaceable(path: PathLike, kind: str, read: Callable[[Path], object]) -> None:
    """Refuse an output that cannot be written, or that would replace another kind of file.

    Args:
        path: The output file.
        kind: What the file will be, such as "an episode file".
        read: Reads a file of that kind, and raises ``FewShotError`` for any other.
    """
    check_writable(path)
    if os.path.lexists(path):
        try:
            read(Path(path))
        except FewShotError as error:
            raise FewShotError(
                f"The output {path} would overwrite a file that is not {kind}: choose another name"
            ) from error


@contextlib.contextmanager
def reading(path: PathLike, kind: str) -> Iterator[None]:
    """Turn a failure to open or parse ``path`` into one line that names it."""
    try:
        yield
    except FewShotError:
        raise
    except KeyError as error:
        raise FewShotError(f"{path} is not {kind}: it lacks {error}") from error
    except RecursionError as error:
        raise FewShotError(f"Cannot read {path} as {kind}: it is nested too deeply") from error
    except UnicodeDecodeError as error:
        raise FewShotError(f"Cannot read {path} as {kind}: save it as UTF-8 ({error})") from error
    except (OSError, ValueError, TypeError, OverflowError, csv.Error) as error:
        cause = " ".join(str(getattr(error, "strerror", None) or error).split())
        raise FewShotError(f"Cannot read {path} as {kind}: {cause}") from error


def read_json(path: PathLike) -> Any:
    """The value in a JSON file that is nested at most ``MAX_DEPTH`` deep."""
    with reading(path, "JSON"):
        data = Path(path).read_bytes()
        text = data.decode(json.detect_encoding(data), "surrogatepass")
        del data  # COCO's own files are hundreds of megabytes
        if _depth(text) > MAX_DEPTH:
            raise ValueError(f"it is nested deeper than the limit of {MAX_DEPTH} levels")
        return json.loads(text)


def _depth(text: str) -> int:
    """The most brackets that are open at once in JSON text, not counting those in strings."""
    unescaped = text.encode("ascii", "ignore").replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = np.frombuffer(unescaped.translate(None, _NOT_STRUCTURE), "S1")
    quotes = marks == b'"'
    brackets = marks[~(np.logical_xor.accumulate(quotes) | quotes)]
    opens = (brackets == b"[") | (brackets == b"{")
    return int(np.where(opens, 1, -1).cumsum().max(initial=0))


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
                width = max(place for place, cell in enumerate(header, 1) if cell)
                for row in rows:
                    if any(cell.strip() for cell in row[width:]):
                        raise FewShotError(
                            f"{path}: the row {row} has more cells than the {width} columns of "
                            "the header. Look for a decimal comma, or a comma in a name"
                        )
                    if len(row) <= max(places) or not all(row[place] for place in places):
                        raise FewShotError(f"{path}: the row {row} lacks {' or '.join(columns)}")
                return [tuple(row[place].strip() for place in places) for row in rows]
    raise FewShotError(f"{path} has no header with the columns {', '.join(columns)}")


def _split(lines: list[str], delimiter: str) -> list[list[str]]:
    return list(
        csv.reader((f"{line}\n" for line in lines), delimiter=delimiter, skipinitialspace=True)
    )
