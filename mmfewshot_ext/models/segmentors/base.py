"""What all few-shot segmentors share."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.models.base import Entry, FewShotModel
from mmfewshot_ext.models.layers.resize import restore
from mmfewshot_ext.structures import Encoded, Episode


class FewShotSegmentor(FewShotModel):
    """Segments one class at a time. Masks hold 1 on the class, 0 off it and 255 to ignore.

    ``encode_support`` has two halves, so that evaluation can encode a shot once for all the
    supports that it is part of. ``match`` is the ``logits`` of :meth:`compare`.

    Args:
        threshold: A query whose confidence is lower comes back empty.

    Attributes:
        align_corners: How this model's maps line up with its input.
    """

    align_corners = True

    def __init__(
        self,
        threshold: float = 0.0,
        data_preprocessor: dict | None = None,
        init_cfg: dict | None = None,
    ):
        super().__init__(data_preprocessor, init_cfg)
        self.threshold = threshold

    @abstractmethod
    def encode_shots(self, images: Tensor, masks: Tensor) -> list[Encoded]:
        """Encode each of N x H x W masks with its image, or all with one shared image."""

    @abstractmethod
    def merge_shots(self, shots: Sequence[Encoded]) -> Encoded:
        """One class's support from its encoded shots, in any order."""

    @abstractmethod
    def compare(self, supports: Sequence[Encoded], query: Encoded) -> dict[str, Tensor]:
        """Match Q queries, each with its own support or all with one.

        Returns:
            ``logits``, Q x 2 x h x w (background, foreground); ``confidence``, Q values in
            0-1 that the class is there at all; and whatever else the method has to show.
        """

    def encode_support(self, images: Tensor, annotations: Tensor) -> Encoded:
        """One class's support from K images and their K x H x W masks."""
        return self.merge_shots(self.encode_shots(images, annotations))

    def match(self, support: Encoded, query: Encoded) -> Tensor:
        """Logits of background and foreground, Q x 2 x h x w, smaller than the input."""
        return self.compare([support], query)["logits"]

    def loss(self, **batch: Tensor) -> dict[str, Tensor]:
        raise FewShotError(f"{type(self).__name__} has nothing to train: test it as it is")

    def protocol(self) -> dict[str, Any]:
        return {"threshold": self.threshold}

    def margin(self, logits: Tensor, loaded: dict[str, Any]) -> Tensor:
        """2 x h x w logits as a map of the original image's size, positive on the class."""
        return restore(logits[1] - logits[0], loaded, self.align_corners)

    def encode_loaded(self, loaded: Sequence[dict[str, Any]], as_support: bool) -> list[Encoded]:
        # One image at a time: rounding then cannot depend on what else is being encoded.
        encoded = []
        for item in loaded:
            image = self.prepare([item["img"]])
            if as_support:
                mask = torch.tensor(item["gt_seg_map"], device=image.device)
                encoded += self.encode_shots(image, mask[None])
            else:
                encoded.append(self.encode_query(image))
        return encoded

    def predict_episode(
        self, episode: Episode, supports: Sequence[Entry], queries: Sequence[Entry]
    ) -> dict[str, Any]:
        """``mask``, a boolean array of the original size, and ``outputs`` from :meth:`compare`."""
        (query,) = queries
        support = self.merge_shots([entry.encoded for entry in supports])
        outputs = {key: value[0] for key, value in self.compare([support], query.encoded).items()}
        present = outputs["confidence"] >= self.threshold
        mask = (self.margin(outputs["logits"], query.loaded) > 0) & present
        return {"mask": mask.cpu().numpy(), "outputs": outputs}
