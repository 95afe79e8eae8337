"""What a checkpoint says about its own training."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Provenance:
    """The data behind a set of weights.

    Attributes:
        dataset: The reader's name.
        fold: The fold, where the dataset has folds.
        classes: The classes trained on, in the base learner's order if there is one.
        num_shots: Shots in each training episode; ``None`` for stage 1.
    """

    dataset: str
    fold: int | None
    classes: list[str]
    num_shots: int | None = None

    def __str__(self) -> str:
        return self.dataset if self.fold is None else f"{self.dataset} fold {self.fold}"

    def after(self, start: "Provenance | None") -> "Provenance":
        """This training, begun from weights whose classes must not be forgotten."""
        earlier = start.classes if start else []
        return replace(self, classes=list(dict.fromkeys([*self.classes, *earlier])))
