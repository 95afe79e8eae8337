"""What a checkpoint says about its own training."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

UNVERIFIED = "unverified"
"""Stands for a record that a checkpoint lacks, as converted ones and those of 0.1.0 do."""


@dataclass(frozen=True)
class Provenance:
    """The data behind a set of weights.

    Attributes:
        dataset: The reader's name.
        fold: The fold, where the dataset has folds.
        classes: The classes trained on, in the base learner's order if there is one.
        num_shots: Shots in each training episode; ``None`` for stage 1.
        details: How it was trained, by the names under which results state it.
            ``trained_data`` is a digest of the training images and labels.
        model_options: The model's options that a config must share to use the weights.
        chosen_on: The classes whose validation score chose these weights, or those that their
            training began with.
    """

    dataset: str
    fold: int | None
    classes: list[str]
    num_shots: int | None = None
    details: dict[str, Any] = field(default_factory=dict)
    model_options: dict[str, Any] = field(default_factory=dict)
    chosen_on: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        return self.dataset if self.fold is None else f"{self.dataset} fold {self.fold}"

    @property
    def kind(self) -> str:
        """Runs of one kind can continue each other."""
        return f"{self}, stage 1" if self.num_shots is None else f"{self}, {self.num_shots}-shot"

    def after(self, start: "Provenance | None") -> "Provenance":
        """This training, begun from weights whose classes must not be forgotten."""
        if start is None:
            return self
        classes = list(dict.fromkeys([*self.classes, *start.classes]))
        return replace(self, classes=classes, chosen_on=sorted({*self.chosen_on, *start.chosen_on}))

    def chosen(self, rule: str, classes: Iterable[str]) -> "Provenance":
        """The record of the checkpoint that a ``rule`` chose by its score on ``classes``."""
        details = self.details | {"chosen_by": rule}
        return replace(self, details=details, chosen_on=sorted({*self.chosen_on, *classes}))
