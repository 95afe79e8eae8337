"""How good the examples are: each is classified by a model that was fitted to the others."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from mmfewshot_ext.errors import some_of
from mmfewshot_ext.labelling.progress import progress
from mmfewshot_ext.models.classifiers import FewShotClassifier
from mmfewshot_ext.models.classifiers.few_shot import content_key
from mmfewshot_ext.structures import Encoded, stack

from .confusion import Confusion

MAX_FOLDS = 5
GOOD, FAIR = 0.9, 0.7
"""The least shares of examples that must be right for each verdict."""
FEW_EXAMPLES = 20
"""With fewer, the result is only a rough guide."""
MAX_SUSPECTS = 3
UNCHECKED = -1


def folds_of(features: Tensor, labels: Tensor) -> Tensor:
    """The fold of each example, or ``UNCHECKED`` if its class has no other example.

    The features decide, so the order of the examples does not matter. Copies of one image share
    a fold, or each would vouch for the others.
    """
    keys, folds = content_key(features).cpu(), torch.full_like(labels, UNCHECKED)
    for label in labels.unique():
        distinct, ranks = keys[labels == label].unique(return_inverse=True)
        if len(distinct) > 1:
            folds[labels == label] = ranks % MAX_FOLDS
    return folds


class SelfCheck:
    """Runs the check, which takes no further pass through the backbone.

    Args:
        model: The classifier.
        shots: Each example's ``features`` and ``label``.

    Attributes:
        counts: W x W, how many examples of each class got each class.
    """

    def __init__(self, model: FewShotClassifier, shots: Sequence[Encoded]):
        batch = stack(shots)
        features, labels = batch["features"], batch["label"]
        folds, count = folds_of(features, labels), int(labels.max()) + 1
        scores = torch.zeros(len(labels), count)
        numbers = range(int(folds.max()) + 1)
        for fold in progress(numbers, "Self-check"):
            held_out = (folds == fold).tolist()
            rest = [shot for shot, is_out in zip(shots, held_out, strict=True) if not is_out]
            query = {"features": features[(folds == fold).to(features.device)]}
            scores[folds == fold] = model.compare([model.merge_shots(rest)], query)["scores"].cpu()
        checked = folds != UNCHECKED
        self._labels, self._guesses = labels, scores.argmax(1)
        # This is zero for an example that is right, or that was not checked.
        self._doubts = scores.amax(1) - scores.gather(1, labels[:, None])[:, 0]
        pairs = (labels * count + self._guesses)[checked]
        self.counts = pairs.bincount(minlength=count**2).view(count, count)

    def suspects(self, names: Sequence[str], classes: dict[int, Any]) -> list[str]:
        """A line for each of the few examples that disagree most with the rest."""
        worst = self._doubts.argsort(descending=True, stable=True)[:MAX_SUSPECTS].tolist()
        lines = [
            f"  Check the example {names[index]}: it is labelled "
            f"{classes[int(self._labels[index])]}, but looks more like "
            f"{classes[int(self._guesses[index])]}"
            for index in worst
            if self._doubts[index] > 0
        ]
        wrong = int((self._doubts > 0).sum())
        return lines + [f"  Those are the most doubtful of {wrong} examples"] * (wrong > len(lines))


def confusion_of(counts: Tensor, classes: dict[int, Any]) -> Confusion:
    """:attr:`SelfCheck.counts` by the classes' names."""
    pairs = counts.nonzero().tolist()
    return Confusion({(classes[a], classes[b]): int(counts[a, b]) for a, b in pairs})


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
