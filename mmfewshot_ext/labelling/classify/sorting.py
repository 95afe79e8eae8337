"""Copying each query into a folder for its class, for ``--sort-into``."""

import filecmp
import itertools
import re
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from mmfewshot_ext.errors import FewShotError, some_of
from mmfewshot_ext.io.files import PathLike, atomic_write, check_writable
from mmfewshot_ext.io.inputs import fold
from mmfewshot_ext.labelling.queries import Queries

from .confusion import NO_CLASS

# Python callers can give any text as a label. Windows allows the fewest characters in a name.
_NOT_IN_A_NAME = re.compile(r'[\x00-\x1f<>:"/\\|?*]|^\.|[. ]$|^$')


class Sorter:
    """Makes the copies. It never moves, replaces or deletes a file. Creating it writes nothing.

    Args:
        folder: Where the class folders go.
        queries: The images to classify. Their sub-folders are mirrored in each class folder.
    """

    def __init__(self, folder: PathLike, queries: Queries):
        self.folder = Path(folder)
        check_writable(self.folder / NO_CLASS / "image")
        self._places: dict[str, Path] = {}
        roots = set()
        for index, found in enumerate(queries.inputs):
            if not isinstance(found.source, Path) or index in queries.pages:
                raise FewShotError(
                    f"--sort-into copies files of one image each, and {found.name} is not one"
                )
            self._places[found.name] = Path(found.place or found.source.name)
            if found.folder:
                roots.add(found.folder)
        self.keep_out_of(roots, "queries")
        self._renamed: list[Path] = []
        self._also_elsewhere: list[Path] = []
        self._count = 0

    def keep_out_of(self, folders: Iterable[PathLike], kind: str) -> None:
        """Refuse to put copies under one of the input folders, whose contents are ``kind``."""
        for folder in folders:
            if self.folder.resolve().is_relative_to(Path(folder).resolve()):
                raise FewShotError(
                    f"The copies in {self.folder} would become {kind} of the next run: give "
                    f"--sort-into a folder outside {folder}"
                )

    def plan(self, classes: Iterable[Any], labelled: Iterable[Path]) -> None:
        """Choose the folder of each class.

        Args:
            classes: Their names, with ``None`` if a query may get no class.
            labelled: Files whose class is known. Guesses are never put among them.
        """
        self._folders: dict[Any, Path] = {}
        owners: dict[str, Any] = {}
        parents = {path.absolute().parent for path in labelled}
        taken = {above for path in map(Path.resolve, parents) for above in (path, *path.parents)}
        for name in classes:
            text = NO_CLASS if name is None else _NOT_IN_A_NAME.sub("_", str(name))
            if owners.setdefault(fold(text), name) != name:
                raise FewShotError(
                    f"--sort-into would mix two classes in the folder {text}: rename the class "
                    f"{owners[fold(text)]}"
                )
            folder = self._folders[name] = self.folder / text
            check_writable(folder / ".image")
            if folder.resolve() in taken:
                raise FewShotError(
                    f"--sort-into would mix guesses with the labelled images in {folder}: choose "
                    "another folder"
                )

    def copy(self, file: str, name: Any) -> Path:
        """Copy a query into the folder of the class ``name``, unless it is there already."""
        place = self._places[file]
        others = (folder / place for other, folder in self._folders.items() if other != name)
        self._also_elsewhere += [path for path in others if _is_copy(path, file)][:1]
        target = wanted = self._folders[name] / place
        for number in itertools.count(2):
            if _is_copy(target, file) or _copy_if_free(file, target):
                break
            target = wanted.with_name(f"{wanted.stem} ({number}){wanted.suffix}")
        self._renamed += [target] * (target != wanted)
        self._count += 1
        return target

    def lines(self) -> list[str]:
        """What was copied, and what a user should know about it."""
        lines = [f"Sorted copies of {self._count} images into {self.folder}"]
        if self._renamed:
            lines.append(f"  Numbered, as the name was taken: {some_of(self._renamed, 3)}")
        if self._also_elsewhere:
            earlier = some_of(self._also_elsewhere, 3)
            lines.append(f"  Earlier copies under another class were left in place: {earlier}")
        return lines


def _is_copy(path: Path, file: str) -> bool:
    return path.is_file() and filecmp.cmp(path, file, shallow=False)


def _copy_if_free(file: str, target: Path) -> bool:
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        target.touch(exist_ok=False)  # takes the name in one step, so no other file can be lost
    except FileExistsError:
        return False
    try:
        with Path(file).open("rb") as source, atomic_write(target) as copy:
            shutil.copyfileobj(source, copy)
    except BaseException:
        target.unlink()
        raise
    return True
