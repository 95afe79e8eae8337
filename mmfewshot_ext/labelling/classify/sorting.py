"""Copying each query into a folder for its class, for ``--sort-into``."""

import contextlib
import errno
import filecmp
import itertools
import os
import re
import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from mmfewshot_ext.errors import FewShotError, some_of
from mmfewshot_ext.io.files import PathLike, atomic_write, check_writable, locked
from mmfewshot_ext.io.inputs import comparable
from mmfewshot_ext.io.own_files import RECORD
from mmfewshot_ext.labelling.not_queries import GivenFiles
from mmfewshot_ext.labelling.queries import Queries, Query

from .confusion import NO_CLASS

# Python callers can give any text as a label. Windows allows the fewest characters in a name.
_NOT_IN_A_NAME = re.compile(r'[\x00-\x1f<>:"/\\|?*]|^\.|[. ]$|^$')
_DRAFT = f"{RECORD}.copy.partial"


class Sorter:
    """Makes the copies. It never moves, replaces or deletes a file. Creating it writes nothing.

    Args:
        folder: Where the class folders go.
        queries: The images to classify. Their sub-folders are mirrored in each class folder.
        classes: The classes' names, with ``None`` if a query may get no class.
        labelled: Images whose class is known. Guesses are never put among them.
    """

    def __init__(
        self,
        folder: PathLike,
        queries: Queries,
        classes: Iterable[Any],
        labelled: Sequence[GivenFiles],
    ):
        self._folder, self._inputs = Path(folder), queries.inputs
        for found in queries.inputs:
            if not isinstance(found.source, Path) or found.name in queries.pages:
                raise FewShotError(
                    f"--sort-into copies files of one image each, and {found.name} is not one"
                )
        self._keep_out_of(queries.given, "queries")
        self._keep_out_of([path for files in labelled for path in files.named], "labelled images")
        parents = {path.parent for files in labelled for path in files.used}
        taken = {above for path in map(Path.resolve, parents) for above in (path, *path.parents)}
        self._class_folders: dict[Any, Path] = {}
        owners: dict[str, Any] = {}
        for name in classes:
            text = NO_CLASS if name is None else _NOT_IN_A_NAME.sub("_", str(name))
            if owners.setdefault(comparable(text), name) != name:
                raise FewShotError(
                    f"--sort-into would mix two classes in the folder {text}: rename the class "
                    f"{owners[comparable(text)]}"
                )
            self._class_folders[name] = self._folder / text
            check_writable(self._folder / text / _DRAFT)
            if (self._folder / text).resolve() in taken:
                raise FewShotError(
                    "--sort-into would mix guesses with the labelled images in "
                    f"{self._folder / text}: choose another folder"
                )
        self._copies: set[Path] = set()
        self._renamed: list[Path] = []
        self._also_elsewhere: list[Path] = []

    def _keep_out_of(self, inputs: Iterable[Path], kind: str) -> None:
        for folder in filter(os.path.isdir, inputs):
            if self._folder.resolve().is_relative_to(folder.resolve()):
                raise FewShotError(
                    f"The copies in {self._folder} would become {kind} of the next run: give "
                    f"--sort-into a folder outside {folder}"
                )

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """Keep other runs out, so that a name that is free stays free until its copy is whole."""
        with locked(self._folder / f"{RECORD}.copy.lock"):
            for folder in self._class_folders.values():
                for draft in folder.rglob(_DRAFT):  # which a kill has left
                    draft.unlink()
            yield

    def copy(self, query: Query, name: Any) -> dict[str, str]:
        """Copy a query into a class's folder, once. Returns its ``copy`` or its ``error``."""
        source = Path(query.file)
        place = self._inputs[query.input].place or source.name
        target = wanted = self._class_folders[name] / place
        try:
            for number in itertools.count(2):
                if not os.path.lexists(target):
                    with source.open("rb") as original, atomic_write(target, _DRAFT) as copy:
                        shutil.copyfileobj(original, copy)
                    break
                if target not in self._copies and _is_copy(target, source):
                    break
                target = wanted.with_stem(f"{wanted.stem} ({number})")
            others = (folder / place for k, folder in self._class_folders.items() if k != name)
            self._also_elsewhere += [path for path in others if _is_copy(path, source)][:1]
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ENAMETOOLONG, errno.EEXIST, errno.ENOTDIR):
                raise
            return {"error": f"Cannot copy {source} to {target}: {error.strerror}"}
        self._copies.add(target)
        if target != wanted:
            self._renamed.append(target)
        return {"copy": str(target)}

    def lines(self) -> list[str]:
        """What was copied, and what a user should know about it."""
        lines = [f"Sorted copies of {len(self._copies)} images into {self._folder}"]
        if self._renamed:
            lines.append(f"  Numbered, as the name was taken: {some_of(self._renamed, 3)}")
        if self._also_elsewhere:
            earlier = some_of(self._also_elsewhere, 3)
            lines.append(f"  Earlier copies under another class were left in place: {earlier}")
        return lines


def _is_copy(path: Path, source: Path) -> bool:
    filecmp.clear_cache()  # which knows a file by its size and time alone
    return path.is_file() and filecmp.cmp(path, source, shallow=False)
