"""Classification accuracy."""

from typing import Any

import numpy as np

from mmfewshot_ext.registry import METRICS

from .base import EpisodeMetric, Record


@METRICS.register_module()
class EpisodeAccuracy(EpisodeMetric):
    """The mean accuracy of the episodes in percent, and half the width of its 95 % interval."""

    def record(self, sample: dict[str, Any]) -> Record:
        episode = sample["episode"]
        predicted = [int(each["pred_label"]) for each in sample["predictions"]]
        correct = np.equal(predicted, episode.labels(episode.queries))
        return {"accuracy": 100 * float(correct.mean())}

    def compute_metrics(self, results: list[Record]) -> dict[str, Any]:
        accuracies = np.array([record["accuracy"] for record in results])
        metrics = {"accuracy": float(accuracies.mean())}
        if len(results) > 1:
            metrics["accuracy_ci95"] = float(1.96 * accuracies.std(ddof=1) / len(results) ** 0.5)
        return metrics
