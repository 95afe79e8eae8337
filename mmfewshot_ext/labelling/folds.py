"""The folds of the self-check, which predicts each example from those of the other folds."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

MAX_FOLDS = 5


def choose_folds(shown: Sequence[Collection[int]], checksums: Sequence[str]) -> list[list[int]]:
    """Group the examples so that those of each class are spread over the groups.

    Their order does not matter. Copies of one image share a group, or each would vouch for the
    others.

    Args:
        shown: For each example, the labels of the classes that it shows.
        checksums: For each example, the checksum of its pixels.

    Returns:
        The examples' places in each group. There is no group if no class has two images.
    """
    copies: dict[str, list[int]] = defaultdict(list)
    labels: dict[str, set[int]] = defaultdict(set)
    for place, image in enumerate(checksums):
        copies[image].append(place)
        labels[image].update(shown[place])
    counts = Counter(label for own in labels.values() for label in own)
    if max(counts.values(), default=0) < 2:
        return []
    folds: list[list[int]] = [[] for _ in range(min(MAX_FOLDS, len(copies)))]
    held: list[Counter[int]] = [Counter() for _ in folds]

    def rarity(image: str) -> float:
        return min((counts[k] for k in labels[image] if counts[k] > 1), default=math.inf)

    for image in sorted(sorted(copies), key=rarity):
        # Above all, no group should hold all of a class's examples.
        costs = [
            (sum(own[label] / max(counts[label] - 1, 1) for label in labels[image]), len(fold))
            for fold, own in zip(folds, held, strict=True)
        ]
        best = costs.index(min(costs))
        folds[best] += copies[image]
        held[best].update(labels[image])
    return [sorted(fold) for fold in folds]
