"""From an encoded query to its label map, in whichever process encoded it."""

from typing import NamedTuple

import numpy as np
import torch
from mmengine.utils import apply_to

from mmfewshot_ext.models.base import Entry
from mmfewshot_ext.models.segmentors.base import FewShotSegmentor
from mmfewshot_ext.structures import Encoded


class Prediction(NamedTuple):
    """What :class:`Segmentation` needs of the model's sample, with ``confidences`` by label."""

    labels: np.ndarray
    confidences: dict[int, float]
    uncertainty: float | None
    descriptor: np.ndarray | None


class Predictor:
    """Holds the supports on the CPU until it is first called, so it can go to other processes."""

    def __init__(self, supports: dict[int, Encoded], threshold: float):
        self._supports = apply_to(supports, torch.is_tensor, torch.Tensor.cpu)
        self._threshold, self._is_moved = threshold, False

    def __call__(self, model: FewShotSegmentor, query: Entry) -> Prediction:
        if not self._is_moved:
            device = next(iter(query.encoded.values())).device
            self._supports = apply_to(self._supports, torch.is_tensor, lambda x: x.to(device))
            self._is_moved = True
        sample = model.predict(self._supports, query, self._threshold)
        descriptor = sample.get("descriptor")
        return Prediction(
            sample.pred_sem_seg.data[0].cpu().numpy(),
            sample.confidences,
            sample.get("uncertainty"),
            None if descriptor is None else descriptor.float().cpu().numpy(),
        )
