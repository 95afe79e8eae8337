"""From the model's outputs for encoded queries to predictions."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.labelling.support import Support
from mmfewshot_ext.models.classifiers import FewShotClassifier
from mmfewshot_ext.structures import Encoded

from . import familiarity

CHECK = "check.counts"
KNOWN = "known."
"""In ``Support.shared``: the self-check's counts, and the prefix of what ``allow_none`` needs."""


@dataclass
class Decision:
    """Classifies encoded queries with one support.

    Attributes:
        model: The classifier.
        support: The encoded examples.
        allow_none: Give no class to an image that is like none of the examples.
        top_k: How many of the best classes to list.
    """

    model: FewShotClassifier
    support: Support
    allow_none: bool = False
    top_k: int = 1

    def __post_init__(self) -> None:
        check_options(self.model, self.allow_none, self.top_k)
        self.top_k = min(self.top_k, len(self.support.classes))
        # Version 1 of the saved support kept each class's row by itself.
        rows = [each["classes"] for each in self.support.encoded.values() if each]
        self._fitted: Encoded = {}
        self._known: Encoded = {}
        for key, value in (self.support.shared or {"classes": torch.cat(rows)}).items():
            if key != CHECK:
                part = self._known if key.startswith(KNOWN) else self._fitted
                part[key.removeprefix(KNOWN)] = value.to(self.model.data_preprocessor.device)
        if self.allow_none and not self._known:
            raise FewShotError(
                "--allow-none needs the examples' features, which this saved support does not "
                "hold: encode the examples again"
            )

    @property
    def is_transductive(self) -> bool:
        """Whether the model must get all the queries in one call."""
        return bool(self.model.protocol()["transductive"])

    @torch.no_grad()
    def __call__(self, features: Tensor) -> list[dict[str, Any]]:
        """A prediction for each row of the queries' features."""
        samples = self.model.postprocess(self.model.compare([self._fitted], {"features": features}))
        predictions = [self._prediction(int(s.pred_label), s.pred_score.tolist()) for s in samples]
        if self.allow_none:
            level = float(self._known["level"])
            values = familiarity.similarity(self.model, self._known, features).tolist()
            for prediction, value in zip(predictions, values, strict=True):
                prediction["similarity"] = value
                if value < level:
                    prediction.update(pred_class=None, pred_score=None, pred_label=None)
                    prediction.update({"pred_top": []} if self.top_k > 1 else {})
        return predictions

    def _prediction(self, label: int, scores: list[float]) -> dict[str, Any]:
        classes = self.support.classes
        prediction = {
            "pred_class": classes[label],
            "pred_score": scores[label],
            "pred_label": label,
            "pred_scores": scores,
        }
        if self.top_k > 1:
            # Scores can round to a tie where the logits, which chose the label, do not.
            best = sorted(classes, key=lambda each: (each != label, -scores[each]))[: self.top_k]
            prediction["pred_top"] = [{"class": classes[k], "score": scores[k]} for k in best]
        if self.is_transductive:
            prediction["transductive"] = True
        return prediction


def check_options(model: FewShotClassifier, allow_none: bool, top_k: int) -> None:
    """Refuse options that cannot work with any support."""
    if not isinstance(top_k, int) or top_k < 1:
        raise FewShotError(f"--top-k must be a whole number from 1, not {top_k}")
    if allow_none and not familiarity.can_tell(model):
        raise FewShotError(
            "--allow-none works on DINOv2's features only, and this model has others: leave out "
            "--allow-none, or --model"
        )
