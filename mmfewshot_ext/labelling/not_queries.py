"""Keeping a run's own masks and examples out of its queries, where they share a folder."""

import functools
from collections.abc import Callable, Iterable
from pathlib import Path

from mmfewshot_ext.io.annotations.candidates import without_mask_word
from mmfewshot_ext.io.files import PathLike
from mmfewshot_ext.io.inputs import fold, identity

from .queries import Queries

_ADVICE = "name their folder as a query to include them"


def leave_out_masks(
    queries: Queries, given: Iterable[PathLike], used: Iterable[Path], reason: str
) -> None:
    """Leave out the masks that are ``used``, and the spare ones in a sub-folder of only masks.

    Args:
        queries: The images to segment.
        given: The files and folders that were named as masks.
        used: The files among those that were paired with an image.
        reason: What the last lines call them.
    """
    masks = set(map(identity, used))
    found = {path for path in queries.paths if identity(path) in masks}
    stems = {name for path in found for name in (_stem(path), without_mask_word(_stem(path)))}
    for folder in given if found else ():
        inside = set(filter(_in_sub_folders(queries, [folder]), queries.paths))
        holds_images = any(_stem(path) in stems for path in inside - found)
        if inside & found and not holds_images:
            found |= inside
    queries.leave_out(reason, found.__contains__)


def leave_out_examples(queries: Queries, given: Iterable[PathLike], used: Iterable[Path]) -> None:
    """Leave out the examples that were found only by walking into their folder.

    An example that was named by itself, and lies among other queries, is still one of them.
    """
    examples, named = set(map(identity, used)), list(map(Path, given))
    found = {path for path in queries.paths if identity(path) in examples}
    mixed = {identity(path.parent) for path in queries.paths if path not in found}
    folders = [path for path in named if path.is_dir()]
    folders += [p.parent for p in named if p.is_file() and identity(p.parent) not in mixed]
    is_inside = _in_sub_folders(queries, folders)
    _leave_out_unless_all(queries, "examples", set(filter(is_inside, found)))


def leave_out_class_folders(queries: Queries, folder: PathLike, kind: str) -> None:
    """Leave out the images that were found only by walking into a folder of class folders."""
    is_inside = _in_sub_folders(queries, [folder])
    _leave_out_unless_all(queries, kind, set(filter(is_inside, queries.paths)))


def _leave_out_unless_all(queries: Queries, kind: str, paths: set[Path]) -> None:
    """Where there are no other queries, these must be the ones that were meant."""
    if len(paths) < len(queries.inputs):
        queries.leave_out(f"{kind}; {_ADVICE}", paths.__contains__)


def _in_sub_folders(queries: Queries, folders: Iterable[PathLike]) -> Callable[[Path], bool]:
    """Tells whether a query lies under one of the folders, and was reached only from above it."""
    named, wanted = set(map(identity, queries.given)), {identity(Path(each)) for each in folders}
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
    return fold(path.stem)
