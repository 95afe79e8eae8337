"""Segmentation scores. Intersections and unions are summed over episodes before dividing."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
from mmengine.logging import print_log

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.models.layers.resize import restore
from mmfewshot_ext.registry import METRICS
from mmfewshot_ext.structures import IGNORE

from .base import EpisodeMetric, Record, as_array, predicted_mask


def overlap(predicted: np.ndarray, truth: np.ndarray, label: int = 1) -> list[int]:
    """The intersection and the union of a boolean mask with one label of the truth."""
    target = truth == label
    union = (predicted & (truth != IGNORE)) | target
    return [int(np.count_nonzero(predicted & target)), int(np.count_nonzero(union))]


def iou(overlaps: Any) -> np.ndarray:
    """IoU in percent, from (intersection, union) pairs on the last axis. Empty unions give 0."""
    intersection, union = np.moveaxis(np.asarray(overlaps), -1, 0)
    return 100 * intersection / np.maximum(union, 1)


def class_ious(records: Sequence[Record], key: str = "foreground") -> dict[int, np.ndarray]:
    totals: dict[int, np.ndarray] = {}
    for record in records:
        totals[record["class_id"]] = np.add(totals.get(record["class_id"], 0), record[key])
    return {class_id: iou(totals[class_id]) for class_id in sorted(totals)}


def mean_iou(records: Sequence[Record], key: str = "foreground") -> np.ndarray:
    """The mean over the classes that the records hold."""
    return np.mean(list(class_ious(records, key).values()), axis=0)


@METRICS.register_module()
class EpisodeIoU(EpisodeMetric):
    """mIoU (also of the meta learner alone), FB-IoU, each class's IoU, and the seeds' spread."""

    def record(self, sample: dict[str, Any]) -> Record:
        truth, mask = sample["queries"][0]["truth"], predicted_mask(sample)
        record = {
            "class_id": sample["episode"].queries[0].class_id,
            "foreground": overlap(mask, truth),
            "background": overlap(~mask, truth, label=0),
        }
        if alone := sample["predictions"][0].get("pred_meta_seg"):
            record["meta"] = overlap(as_array(alone), truth)
        return record

    def compute_metrics(self, results: list[Record]) -> dict[str, Any]:
        metrics = {"mIoU": mean_iou(results)}
        if "meta" in results[0]:
            metrics["mIoU_meta"] = mean_iou(results, "meta")
        both = np.sum([[record["foreground"], record["background"]] for record in results], axis=0)
        metrics["FB-IoU"] = iou(both).mean()
        seeds = sorted({record["seed"] for record in results})
        if len(seeds) > 1:
            scores = [mean_iou([r for r in results if r["seed"] == seed]) for seed in seeds]
            metrics["mIoU_std"] = np.std(scores, ddof=1)
        for class_id, score in class_ious(results).items():
            metrics[f"IoU/{self.dataset_meta['class_names'][class_id]}"] = score
        return {name: float(score) for name, score in metrics.items()}


@METRICS.register_module()
class GeneralizedIoU(EpisodeIoU):
    """Adds generalized few-shot segmentation: mIoU over novel, base and all classes.

    The background is in none of the means, nor is a base class that no query shows.
    """

    def record(self, sample: dict[str, Any]) -> Record:
        query, prediction = sample["queries"][0], sample["predictions"][0]
        if "pred_generalized" not in prediction or "base_labels" not in query:
            raise FewShotError(
                "GeneralizedIoU needs model.generalized_threshold, and with_base_labels=True "
                "in the test's dataset"
            )
        novel = len(self.dataset_meta["base_names"]) + 1
        labels, predicted = query["base_labels"], as_array(prediction["pred_generalized"])
        base = [overlap(predicted == label, labels, label) for label in range(1, novel)]
        shown = [bool((labels == label).any()) for label in range(1, novel)]
        overlaps = dict(novel=overlap(predicted == novel, query["truth"]), base=base, shown=shown)
        return super().record(sample) | overlaps

    def compute_metrics(self, results: list[Record]) -> dict[str, Any]:
        novel = list(class_ious(results, "novel").values())
        shown = np.any([record["shown"] for record in results], axis=0)
        base = list(iou(np.sum([record["base"] for record in results], axis=0))[shown])
        groups = {"mIoU_novel": novel, "mIoU_base": base, "mIoU_all": novel + base}
        means = {name: float(np.mean(scores)) for name, scores in groups.items() if scores}
        return super().compute_metrics(results) | means


@METRICS.register_module()
class BaselineIoU(EpisodeIoU):
    """Adds what a model must beat.

    ``mIoU_all_foreground`` marks everything. ``mIoU_wrong_support`` is the model itself, given a
    support of another class: a model that scores as well that way is not reading its support.
    ``mIoU_prior`` is the model's prior mask at its best threshold, if it has one.
    """

    needs_control = True
    thresholds = np.arange(20) / 20

    def record(self, sample: dict[str, Any]) -> Record:
        query, outputs = sample["queries"][0], sample["predictions"][0]["outputs"][1]
        truth = query["truth"]
        record = super().record(sample)
        record["all_foreground"] = overlap(np.ones(truth.shape, bool), truth)
        if sample["control"] is not None:
            control = as_array(sample["control"].pred_sem_seg.to_dict())
            record["wrong_support"] = overlap(control > 0, truth)
        if "prior" in outputs:
            align_corners = sample["predictions"][0]["align_corners"]
            prior = restore(outputs["prior"], query, align_corners).cpu().numpy()
            record["prior"] = [overlap(prior > threshold, truth) for threshold in self.thresholds]
        return record

    def compute_metrics(self, results: list[Record]) -> dict[str, Any]:
        if "wrong_support" not in results[0]:
            message = "There is no mIoU_wrong_support, since the test's images show only one class"
            print_log(message, "current", logging.WARNING)
        keys = [key for key in ("all_foreground", "wrong_support", "prior") if key in results[0]]
        baselines = {f"mIoU_{key}": float(mean_iou(results, key).max()) for key in keys}
        return super().compute_metrics(results) | baselines
