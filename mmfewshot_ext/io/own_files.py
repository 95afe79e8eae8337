"""A hidden record of the files that a command wrote, so that it never replaces any other."""

import contextlib
import json
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import IO, Any

from mmfewshot_ext.errors import FewShotError

from .checksums import checksum, file_checksum
from .files import atomic_write, locked, reading

RECORD = ".mmfewshot_ext"
"""The record's name in a result folder. The record of a single file adds that file's name."""
VERSION = 2


class OwnFiles:
    """The files that we wrote in a folder, as its record lists them.

    The record is a file of JSON lines. A line's ``wrote`` holds the checksums of files, by their
    paths under the folder, and is added before those files are written. A file is ours while its
    contents match one of those checksums, so a result that a user has corrected is theirs.

    Args:
        record: The record's path. It need not exist yet.

    Attributes:
        folder: The folder of the record, and of the files that it lists.
        notes: What each line held besides ``wrote`` when the record was read.
    """

    def __init__(self, record: Path):
        self._record, self.folder = record, record.parent
        # The name is fixed, so that the next run replaces a draft that a kill left behind.
        self._draft = f"{record.name}.partial"
        self._checksums: dict[str, set[str]] = defaultdict(set)
        self._contents = self._read()
        self.notes: list[dict[str, Any]] = []
        with reading(record, "a record of results"):
            for line in self._contents.splitlines():
                # A kill or a full disk can cut a line short. Its files were then never written.
                with contextlib.suppress(json.JSONDecodeError):
                    self.notes.append(dict(json.loads(line)))
            for note in self.notes:
                if note.get("version", VERSION) > VERSION:
                    raise FewShotError(f"{record} was written by a newer mmfewshot_ext: upgrade")
                self._remember(note.pop("wrote", {}))

    def _read(self) -> bytes:
        return self._record.read_bytes() if self._record.is_file() else b""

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
        try:
            return name in self._checksums and self._checksum_now(name) in self._checksums[name]
        except OSError:
            return False

    def _checksum_now(self, name: str) -> str:
        return file_checksum(self.folder / name)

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
        with locked(Path(f"{self._record}.lock")):
            if self._read() != self._contents:
                raise FewShotError(f"Another run is writing its results to {self.folder}")
            yield

    def restart(
        self, notes: Iterable[dict[str, Any]], kept: Iterable[str], spare: Callable[[Path], bool]
    ) -> None:
        """Begin the record anew, and delete the files of ours that it no longer lists.

        Args:
            notes: The new record's first lines.
            kept: The files that stay, and stay ours.
            spare: Whether one of the other files is to be left where it is.
        """
        for name in self._checksums.keys() - set(kept):
            if self.owns(name) and not spare(self.folder / name):
                (self.folder / name).unlink()
            del self._checksums[name]
        lines = [{"version": VERSION}, *notes]
        for name, known in self._checksums.items():
            if len(known) > 1 and self.owns(name):
                known.intersection_update([self._checksum_now(name)])
            lines += [{"wrote": {name: value}} for value in sorted(known)]
        with atomic_write(self._record, self._draft) as file:
            file.writelines(json.dumps(line).encode() + b"\n" for line in lines)

    def _announce(self, checksums: Mapping[str, str], note: Mapping[str, Any]) -> None:
        self._remember(checksums)
        with self._record.open("ab") as file:
            # The line break comes first, in case the last line was cut short.
            file.write(b"\n" + json.dumps({**note, "wrote": checksums}).encode())

    def write(self, files: Mapping[str, bytes], **note: Any) -> None:
        """Write files, each whole or not at all, and a note. Only files of ours are replaced."""
        self.check(files)
        self._announce({name: checksum(data) for name, data in files.items()}, note)
        for name, data in files.items():
            with atomic_write(self.folder / name, self._draft) as file:
                file.write(data)

    @contextlib.contextmanager
    def open(self, name: str) -> Iterator[IO[bytes]]:
        """Like :meth:`write`, for one file that is too large to hold in memory."""
        self.check([name])
        draft = f"{self._record.name}.{checksum(os.fsencode(name))[:8]}.partial"
        with atomic_write(self.folder / name, draft) as file:
            yield file
            file.flush()
            self._announce({name: file_checksum(Path(file.name))}, {})
