"""A hidden record of the files that a command wrote, so that it never replaces any other."""

import contextlib
import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import IO, Any

import filelock

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.io.checksums import checksum, file_checksum
from mmfewshot_ext.io.files import atomic_write, reading

RECORD = ".mmfewshot_ext"
"""The record's name in a result folder. The record of a single file adds that file's name."""
VERSION = 1


class Record:
    """A file of JSON lines, to which each line is added before the files that it speaks of.

    A line's ``wrote`` holds the checksums of files, by their paths under the record's folder. A
    file is ours while its contents match one of those, so a result that a user has corrected by
    hand is theirs. The rest of a line is free for the caller.

    Args:
        path: The record, which need not exist yet.

    Attributes:
        folder: The folder of the record, and of the files that it speaks of.
        notes: What each line held besides ``wrote`` when the record was read.
    """

    def __init__(self, path: Path):
        self.path, self.folder = path, path.parent
        self.notes: list[dict[str, Any]] = []
        self._checksums: dict[str, set[str]] = defaultdict(set)
        self._contents = self._read()
        with reading(path, "a record of results"):
            for line in self._contents.split(b"\n")[:-1]:  # a kill can leave half a line at the end
                note = dict(json.loads(line))
                if note.get("version", VERSION) > VERSION:
                    raise FewShotError(f"{path} was written by a newer mmfewshot_ext: upgrade")
                self._remember(note.pop("wrote", {}))
                self.notes.append(note)

    def _read(self) -> bytes:
        return self.path.read_bytes() if self.path.is_file() else b""

    def _remember(self, wrote: Mapping[str, str]) -> None:
        for name, value in dict(wrote).items():
            if PurePosixPath(name).is_absolute() or ".." in Path(name).parts:
                raise ValueError(f"{name} is not under its folder")
            self._checksums[name].add(value)

    def paths(self) -> list[Path]:
        """Every file that was written, whatever has become of it since."""
        return [self.folder / name for name in self._checksums]

    def owns(self, name: str) -> bool:
        """Whether the file is there, exactly as it was written."""
        path, known = self.folder / name, self._checksums.get(name)
        return bool(known and path.is_file() and file_checksum(path) in known)

    def check(self, names: Iterable[str]) -> None:
        """Refuse to go on if one of these files exists and is not ours."""
        for name in names:
            if os.path.lexists(self.folder / name) and not self.owns(name):
                written = name in self._checksums
                what = "was changed after it was written" if written else "is not an earlier result"
                raise FewShotError(
                    f"The output {self.folder / name} would overwrite a file that {what}: "
                    "move it away, or choose another --out"
                )

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other runs out. One that has written since the record was read also stops this."""
        busy = FewShotError(f"Another run is writing its results to {self.folder}")
        self.folder.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(f"{self.path}.lock", timeout=0, thread_local=False)
        try:
            lock.acquire()
        except filelock.Timeout as error:
            raise busy from error
        try:
            if self._read() != self._contents:
                raise busy
            yield
        finally:
            with contextlib.suppress(OSError):  # Windows deletes it on release instead
                Path(lock.lock_file).unlink()
            lock.release()

    def restart(
        self, notes: Iterable[dict[str, Any]], kept: Iterable[str], spare: Callable[[Path], bool]
    ) -> None:
        """Begin the record anew, and delete the files of ours that it no longer speaks of.

        Args:
            notes: The new record's first lines.
            kept: The files that stay, and stay ours.
            spare: Whether one of the other files is to be left where it is.
        """
        keep = set(kept)
        for name in list(self._checksums):
            if name not in keep:
                if self.owns(name) and not spare(self.folder / name):
                    (self.folder / name).unlink()
                del self._checksums[name]
        lines = [{"version": VERSION}, *notes]
        lines += [{"wrote": {n: c}} for n, known in self._checksums.items() for c in sorted(known)]
        with atomic_write(self.path, f"{self.path.name}.partial") as file:
            file.writelines(map(_line, lines))

    def announce(self, checksums: Mapping[str, str], note: Mapping[str, Any] | None = None) -> None:
        """Add a line about files that are about to be written."""
        self._remember(checksums)
        with self.path.open("ab") as file:
            file.write(_line({**(note or {}), "wrote": checksums}))

    def write(self, files: Mapping[str, bytes], note: Mapping[str, Any] | None = None) -> None:
        """Write files, each whole or not at all. Only files of ours are replaced."""
        self.check(files)
        self.announce({name: checksum(data) for name, data in files.items()}, note)
        for name, data in files.items():
            # With a fixed name for the draft, the next run replaces any that a kill left behind.
            with atomic_write(self.folder / name, f"{self.path.name}.partial") as file:
                file.write(data)

    @contextlib.contextmanager
    def open(self, name: str) -> Iterator[IO[bytes]]:
        """Like :meth:`write`, for one file that is too large to hold in memory."""
        self.check([name])
        draft = f"{self.path.name}.{checksum(os.fsencode(name))[:8]}.partial"
        with atomic_write(self.folder / name, draft) as file:
            yield file
            file.flush()
            self.announce({name: file_checksum(Path(file.name))})


def _line(note: Mapping[str, Any]) -> bytes:
    return json.dumps(note).encode() + b"\n"
