"""Found objects scored against true ones: how many are right, merged, split or missed."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse


class Counts(NamedTuple):
    """The objects of one class in one image.

    Attributes:
        true: Those of the known mask.
        found: Those of the prediction.
        right: The found ones that overlap a true one at an IoU of more than a half.
        merges: The found ones that each hold most of several true ones.
        splits: The true ones that each hold most of several found ones.
        misses: The true ones that are mostly not marked at all.
    """

    true: int
    found: int
    right: int
    merges: int
    splits: int
    misses: int


def compare_objects(found: np.ndarray, true: np.ndarray, ignored: np.ndarray) -> Counts:
    """Compare two maps of objects' numbers. A found object that is mostly ignored is left out."""
    marked = (found > 0) | (true > 0)
    whole_areas = np.bincount(found[marked], minlength=1)
    counted = marked & ~ignored
    pairs = found[counted], true[counted]
    shape = len(whole_areas), int(true.max(initial=0)) + 1
    table = sparse.coo_array((np.ones(len(pairs[0]), int), pairs), shape).tocsr().tocoo()
    found_areas, true_areas = table.sum(1), table.sum(0)
    is_kept = 2 * found_areas > whole_areas
    inside = (table.row > 0) & (table.col > 0) & is_kept[table.row]
    rows, columns, shared = table.row[inside], table.col[inside], table.data[inside]
    union = found_areas[rows] + true_areas[columns] - shared
    covered = np.bincount(columns, shared, len(true_areas))
    return Counts(
        true=int(np.count_nonzero(true_areas[1:])),
        found=int(np.count_nonzero(is_kept[1:])),
        right=int(np.count_nonzero(2 * shared > union)),
        merges=int(np.count_nonzero(np.bincount(rows[2 * shared > true_areas[columns]]) > 1)),
        splits=int(np.count_nonzero(np.bincount(columns[2 * shared > found_areas[rows]]) > 1)),
        misses=int(np.count_nonzero((2 * covered < true_areas)[1:])),
    )


def summarise_objects(images: Sequence[Counts]) -> dict[str, Any]:
    """The sums over some images, and in percent their ``F1`` and mean ``count_error``."""
    total = Counts(*map(sum, zip(*images, strict=True)))
    errors = [abs(each.found - each.true) / max(each.true, 1) for each in images]
    return total._asdict() | {
        "F1": round(200 * total.right / max(total.true + total.found, 1), 2),
        "count_error": round(100 * float(np.mean(errors)), 2),
    }
