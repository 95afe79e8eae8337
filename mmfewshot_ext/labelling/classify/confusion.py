"""Counts of true and predicted classes, as figures and as sentences."""

from collections import Counter
from typing import Any

from mmfewshot_ext.errors import some_of

NO_CLASS = "no class"
"""What sentences and folders call the class ``None``."""
WEAK_CLASS = 0.7
"""A class is named as a weak one if a smaller share of its images is right."""


class Confusion(Counter[tuple[Any, Any]]):
    """The number of images for each pair of a true class and a predicted one."""

    @property
    def right(self) -> int:
        """The number of images that got their true class."""
        return sum(count for (true, predicted), count in self.items() if true == predicted)

    def sizes(self) -> Counter[Any]:
        """The number of images of each true class."""
        sizes: Counter[Any] = Counter()
        for (true, _), count in self.items():
            sizes[true] += count
        return sizes

    def mistakes(self) -> list[tuple[Any, Any, int]]:
        """Each true class, the wrong class that it got, and how often: the most common first."""
        return [(*pair, count) for pair, count in self.most_common() if pair[0] != pair[1]]

    def weak_classes(self) -> list[Any]:
        """The true classes whose images often get another class."""
        return [name for name, size in self.sizes().items() if self[name, name] < WEAK_CLASS * size]

    def summary(self) -> dict[str, Any]:
        """The ``accuracy`` in percent, the number of ``images``, both by class, and mistakes."""
        return {
            "accuracy": 100 * self.right / self.total(),
            "images": self.total(),
            "classes": {
                name: {"accuracy": 100 * self[name, name] / size, "images": size}
                for name, size in self.sizes().items()
            },
            "confusions": [
                {"true": true, "predicted": predicted, "images": count}
                for true, predicted, count in self.mistakes()
            ],
        }

    def share(self, noun: str) -> str:
        """Such as "9 of 10 images (90 %)". It rounds down, so that 100 % means all."""
        return f"{self.right} of {self.total()} {noun} ({100 * self.right // self.total()} %)"

    def lines(self) -> list[str]:
        """Indented lines on the weakest classes and on the three most common mistakes."""
        sizes, lines = self.sizes(), []
        weak = sorted(self.weak_classes(), key=lambda name: self[name, name] / sizes[name])
        if weak:
            shares = (f"{_name(n)} ({self[n, n]} of {sizes[n]} right)" for n in weak)
            lines.append(f"  Weakest classes: {some_of(shares, 5)}")
        if mistakes := self.mistakes():
            texts = (f"{_name(true)} taken for {_name(got)} ({n})" for true, got, n in mistakes)
            lines.append(f"  Most common mistakes: {some_of(texts, 3)}")
        return lines


def _name(name: Any) -> str:
    return NO_CLASS if name is None else str(name)
