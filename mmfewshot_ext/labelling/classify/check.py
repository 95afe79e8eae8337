"""How good the examples are: each is classified by a model that was fitted to the others."""

from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import harmonic_mean
from typing import Any

from torch import Tensor

from mmfewshot_ext.errors import some_of
from mmfewshot_ext.labelling.support import Support

from .confusion import Confusion

GOOD, FAIR = 0.9, 0.7
"""The least shares of examples that must be right for each verdict."""
SURELY_GOOD, SURELY_FAIR = 0.8, 0.5
"""For each verdict, the accuracy's likely range must not begin below this."""
DEVIATIONS = 1.645
"""The likely range holds the true accuracy nine times in ten."""
MAX_SUSPECTS = 3


def count_pairs(held_out: Mapping[int, Tensor], labels: Sequence[int]) -> list[list[int]]:
    """Each true label, a label that its examples got, and how often, from the examples' scores."""
    pairs = Counter((labels[place], int(scores.argmax())) for place, scores in held_out.items())
    return [[*pair, count] for pair, count in sorted(pairs.items())]


def suspects(
    held_out: Mapping[int, Tensor],
    labels: Sequence[int],
    names: Sequence[str],
    classes: dict[int, Any],
) -> list[str]:
    """A line for each of the few examples that disagree most with the rest."""
    doubts = {place: float(own.max() - own[labels[place]]) for place, own in held_out.items()}
    wrong = [place for place in sorted(doubts) if doubts[place] > 0]
    lines = [
        f"  Check the example {names[place]}: it is labelled {classes[labels[place]]}, but looks "
        f"more like {classes[int(held_out[place].argmax())]}"
        for place in sorted(wrong, key=doubts.__getitem__, reverse=True)[:MAX_SUSPECTS]
    ]
    if len(wrong) > len(lines):
        lines.append(f"  Those are the most doubtful of {len(wrong)} examples")
    return lines


def confusion_of(support: Support) -> Confusion:
    """The self-check's counts by the classes' names. They are empty if there was none."""
    counts, names = support.check["counts"] if support.check else [], support.classes
    return Confusion({(names[true], names[got]): count for true, got, count in counts})


def likely_range(share: float, count: float) -> tuple[float, float]:
    """Wilson's interval for the accuracy, if that ``share`` of ``count`` examples was right."""
    doubt = DEVIATIONS**2 / count
    middle = share + doubt / 2
    margin = (doubt * share * (1 - share) + doubt**2 / 4) ** 0.5
    return max(middle - margin, 0) / (1 + doubt), (middle + margin) / (1 + doubt)


def verdict(confusion: Confusion, classes: dict[int, Any]) -> list[str]:
    """What the self-check found, and what to do about it."""
    if not confusion:
        return [
            "Self-check: cannot check with one example of each class. Add a second, different "
            "example to each, to learn how far to trust the results"
        ]
    sizes = confusion.sizes()
    # A large class must not hide that the small ones fail.
    by_class = sum(confusion[name, name] / size for name, size in sizes.items()) / len(sizes)
    share = min(by_class, confusion.right / confusion.total())
    # An average over classes is as uncertain as its smallest classes make it.
    low, high = likely_range(share, len(sizes) * harmonic_mean(list(sizes.values())))
    unchecked = [name for name in classes.values() if name not in sizes]
    looks_good = share >= GOOD and not confusion.weak_classes()
    if looks_good and low >= SURELY_GOOD:
        advice = "good" + (", for the classes that could be checked" if unchecked else "")
    elif looks_good or (share >= FAIR and low < SURELY_FAIR):
        advice = "promising, but the examples are too few to be sure. Add more"
    elif share >= FAIR:
        advice = "fair. Expect some mistakes. More examples of the confused classes should help"
    else:
        advice = (
            "POOR, so do not rely on the results. Add more examples, or merge the classes that "
            "are confused"
        )
    lines = [
        f"Self-check: {confusion.share('examples')} got the right class from the other examples",
        f"  That is {advice}",
        f"  On images like the examples, expect {100 * low:.0f} to {100 * high:.0f} % to be right",
    ]
    if unchecked:
        lines.append(f"  Cannot check the classes that have one example: {some_of(unchecked, 5)}")
    return lines + confusion.lines()
