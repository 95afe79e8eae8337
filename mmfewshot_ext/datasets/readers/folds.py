"""Cutting the classes of a user's dataset into folds."""

from collections.abc import Sequence

from mmfewshot_ext.errors import FewShotError

Folds = int | Sequence[Sequence[str]]


def novel_classes_by_fold(classes: Sequence[str], folds: Folds) -> list[list[str]]:
    """Each fold's novel classes. Of N folds, each takes every Nth class, as COCO-20i's do."""
    if type(folds) is int and 2 <= folds <= len(classes):
        return [list(classes[first::folds]) for first in range(folds)]
    lists = folds if isinstance(folds, list | tuple) else []
    if lists and all(isinstance(names, list | tuple) for names in lists):
        return [list(names) for names in lists]
    raise FewShotError(
        f"reader.folds must be a number from 2 to {len(classes)}, or a list that holds a list of "
        f"class names for each fold, not {folds!r}"
    )
