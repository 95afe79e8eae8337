"""From the model's outputs for encoded queries to predictions."""

from typing import Any

import torch
from torch import Tensor

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.labelling.support import Support
from mmfewshot_ext.models.classifiers import FewShotClassifier

from . import familiarity

KNOWN = "known."
"""In ``Support.shared``, the prefix of what :func:`familiarity.describe` gave."""
_SCORED = (
    "pred_class",
    "pred_score",
    "pred_label",
    "pred_scores",
    "similarity",
    "transductive",
    "unlike",
)


class Decision:
    """Classifies encoded queries with one support.

    Args:
        model: The classifier.
        support: The encoded examples.
        allow_none: Give no class to an image that is unlike the examples.
        top_k: How many of the best classes to list.

    Attributes:
        is_transductive: Whether the model must get all the queries in one call.
        marks_unlike: Whether each prediction says if its query is ``unlike`` the examples.
    """

    def __init__(self, model: FewShotClassifier, support: Support, allow_none: bool, top_k: int):
        familiarity.check_option(model, allow_none)
        self._model, self._device = model, model.data_preprocessor.device
        self.support, self.allow_none = support, allow_none
        self.top_k = min(top_k, len(support.classes))
        self.is_transductive = bool(model.protocol()["transductive"])
        # Version 1 of the saved support kept each class's row by itself.
        rows = [each["classes"] for each in support.encoded.values() if each]
        self._fitted: dict[str, Tensor] = {}
        self._known: dict[str, Tensor] = {}
        for key, value in (support.shared or {"classes": torch.cat(rows)}).items():
            part = self._known if key.startswith(KNOWN) else self._fitted
            part[key.removeprefix(KNOWN)] = value.to(self._device)
        self.marks_unlike = familiarity.has_all_blocks(self._known)
        if allow_none and not self._known:
            raise FewShotError(
                "--allow-none needs the examples' features, which this saved support does not "
                "hold: encode the examples again"
            )

    @torch.no_grad()
    def __call__(self, encoded: list[Tensor | None]) -> list[dict[str, Any] | None]:
        """The class and the scores of each query that has features."""
        rows = [row for row in encoded if row is not None]
        scored = iter(self._score(torch.cat(rows).to(self._device)) if rows else ())
        return [None if row is None else next(scored) for row in encoded]

    def _score(self, features: Tensor) -> list[dict[str, Any]]:
        outputs = self._model.compare([self._fitted], {"features": features})
        if not (self.marks_unlike or self.allow_none):
            return self._predictions(outputs)
        similarities, distances = familiarity.compare(self._model, self._known, features)
        if self.marks_unlike:
            outputs = familiarity.lower_scores(self._model, outputs, distances)
        predictions = self._predictions(outputs)
        rows = zip(predictions, similarities.tolist(), (distances > 1).tolist(), strict=True)
        for prediction, similarity, is_unlike in rows:
            if self.marks_unlike:
                prediction["unlike"] = is_unlike
            if self.allow_none:
                prediction["similarity"] = similarity
                if is_unlike:
                    prediction.update(pred_class=None, pred_score=None, pred_label=None)
        return predictions

    def _predictions(self, outputs: dict[str, Tensor]) -> list[dict[str, Any]]:
        predictions: list[dict[str, Any]] = []
        for sample in self._model.postprocess(outputs):
            label, scores = int(sample.pred_label), sample.pred_score.tolist()
            prediction = {"pred_class": self.support.classes[label], "pred_score": scores[label]}
            predictions.append(prediction | {"pred_label": label, "pred_scores": scores})
            if self.is_transductive:
                predictions[-1]["transductive"] = True
        return predictions

    def with_best(self, scored: dict[str, Any]) -> dict[str, Any]:
        """A query's class and scores and, if several are wanted, its best classes."""
        prediction = {key: scored[key] for key in _SCORED if key in scored}
        if self.top_k > 1:
            classes, label, scores = (
                self.support.classes,
                scored["pred_label"],
                scored["pred_scores"],
            )
            # Scores can round to a tie where the logits, which chose the label, do not.
            ranked = sorted(classes, key=lambda each: (each != label, -scores[each]))
            best = [] if label is None else ranked[: self.top_k]
            prediction["pred_top"] = [{"class": classes[k], "score": scores[k]} for k in best]
        return prediction
