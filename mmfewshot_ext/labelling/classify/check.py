"""How good the examples are: each is classified by a model that was fitted to the others."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from mmfewshot_ext.errors import some_of
from mmfewshot_ext.labelling.support import Support

from .confusion import Confusion

GOOD, FAIR = 0.9, 0.7
"""The least shares of examples that must be right for each verdict."""
FEW_EXAMPLES = 20
"""With fewer, the result is only a rough guide."""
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
    unchecked = [name for name in classes.values() if name not in sizes]
    if share >= GOOD and not confusion.weak_classes():
        advice = "good" + (", for the classes that could be checked" if unchecked else "")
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
    ]
    if confusion.total() < FEW_EXAMPLES:
        lines.append("  With so few examples, this is only a rough guide")
    if unchecked:
        lines.append(f"  Cannot check the classes that have one example: {some_of(unchecked, 5)}")
    return lines + confusion.lines()
