"""From an encoded query to its label map, in whichever process encoded it."""

import torch
from mmengine.utils import apply_to

from mmfewshot_ext.labelling.support import Support
from mmfewshot_ext.models.base import Entry
from mmfewshot_ext.models.segmentors.base import FewShotSegmentor

from .parting import part_objects
from .result import Segmentation


class Predictor:
    """Holds the supports on the CPU until it is first called, so it can go to other processes."""

    def __init__(self, support: Support, threshold: float):
        self._classes, self._threshold = support.classes, threshold
        self._small_objects = support.small_objects
        # The order of the names settles a tie between two classes.
        labels = sorted(support.encoded, key=support.classes.__getitem__)
        supports = {label: support.encoded[label] for label in labels}
        self._supports = apply_to(supports, torch.is_tensor, torch.Tensor.cpu)

    def __call__(self, model: FewShotSegmentor, query: Entry) -> Segmentation:
        """The part of the query's result that the model knows."""
        device = next(iter(query.encoded.values())).device
        self._supports = apply_to(self._supports, torch.is_tensor, lambda x: x.to(device))
        sample = model.predict(self._supports, query, self._threshold)
        confidences = {name: sample.confidences[label] for label, name in self._classes.items()}
        labels, parts = part_objects(sample, self._small_objects)
        result = Segmentation("", labels, confidences, parts=parts)
        result.uncertainty = sample.get("uncertainty")
        if "descriptor" in sample:
            result.descriptor = sample.descriptor.float().cpu().numpy()
        return result
