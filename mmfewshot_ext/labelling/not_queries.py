"""Keeping a run's own masks and examples out of its queries, and a second name of any file."""

import functools
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from mmfewshot_ext.io.annotations.candidates import without_mask_word
from mmfewshot_ext.io.inputs import Found, as_list, comparable, identity

from .queries import Queries


class GivenFiles(NamedTuple):
    """The files and folders that a user ``named`` for one purpose, and the files ``used``."""

    named: tuple[Path, ...] = ()
    used: tuple[Path, ...] = ()

    @classmethod
    def of(cls, named: Any, used: Iterable[Path]) -> "GivenFiles":
        """With whole paths, which still hold when a program changes its folder."""
        paths = [item for item in as_list(named) if isinstance(item, Path)]
        return cls(tuple(map(Path.absolute, paths)), tuple(map(Path.absolute, used)))


def leave_out_repeats(queries: Queries, keep_named: bool) -> None:
    """Keep one name of each file: the first that is no link, if there is one.

    With ``keep_named``, the files that were named one by one all stay.
    """

    def is_link(found: Found) -> bool:
        path = Path(found.name)
        depth = len(found.place.parts) if found.place else 1
        return any(each.is_symlink() for each in [path, *path.parents][:depth])

    names: dict[object, list[Found]] = {}
    for found in queries.inputs:
        if isinstance(found.source, Path) and (found.place or not keep_named):
            names.setdefault(identity(found.source), []).append(found)
    repeats = {
        id(found)
        for same in names.values()
        if len(same) > 1
        for found in sorted(same, key=is_link)[1:]
    }
    queries.leave_out("the same file as another query", lambda found: id(found) in repeats)


def leave_out_masks(queries: Queries, masks: GivenFiles, reason: str) -> None:
    """Leave out the masks that are used, and the spare ones in a sub-folder of only masks."""
    found = _among(queries, masks)
    stems = {name for path in found for name in (_stem(path), without_mask_word(_stem(path)))}
    for folder in masks.named if found else ():
        inside = set(filter(_in_sub_folders(queries, [folder]), queries.paths))
        holds_images = any(_stem(path) in stems for path in inside - found)
        if inside & found and not holds_images:
            found |= inside
    _leave_out(queries, reason, found)


def leave_out_examples(queries: Queries, examples: GivenFiles, reason: str = "examples") -> None:
    """Leave out the examples that were found only by walking into their folder.

    An example that was named by itself, and lies among other queries, is still one of them.
    """
    found = _among(queries, examples)
    if not found:
        return
    mixed = {identity(path.parent) for path in queries.paths if path not in found}
    folders = [path for path in examples.named if path.is_dir()]
    folders += [p.parent for p in examples.named if p.is_file() and identity(p.parent) not in mixed]
    inside = set(filter(_in_sub_folders(queries, folders), found))
    if len(inside) < len(queries.inputs):  # or else these must be the ones that were meant
        _leave_out(queries, f"{reason}; name their folder as a query to include them", inside)


def _among(queries: Queries, files: GivenFiles) -> set[Path]:
    used = set(map(identity, files.used))
    return {path for path in queries.paths if used and identity(path) in used}


def _leave_out(queries: Queries, reason: str, paths: set[Path]) -> None:
    names = set(map(str, paths))
    queries.leave_out(reason, lambda found: found.name in names)


def _in_sub_folders(queries: Queries, folders: Iterable[Path]) -> Callable[[Path], bool]:
    """Tells whether a query lies under one of the folders, and was reached only from above it."""
    named, wanted = set(map(identity, queries.given)), set(map(identity, folders))
    identify = functools.cache(identity)

    def is_inside(path: Path) -> bool:
        is_under = False
        for each in map(identify, (path, *path.parents)):
            if each in named:
                return is_under
            is_under = is_under or each in wanted
        return False

    return is_inside


def _stem(path: Path) -> str:
    return comparable(path.stem)
