"""The three steps that every few-shot model is made of."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from mmengine.model import BaseModel
from torch import Tensor

from mmfewshot_ext.structures import Encoded, Episode


class Entry(NamedTuple):
    """One image of a test episode: what the dataset loaded, and its encoding."""

    loaded: dict[str, Any]
    encoded: Encoded


class FewShotModel(BaseModel):
    """Base class of segmentors and classifiers.

    ::

        support = model.encode_support(images, annotations)  # knows no query
        query = model.encode_query(images)  # knows no support
        logits = model.match(support, query)

    Images are N x C x H x W and normalised, as :meth:`prepare` returns them. An encoded
    support is a value, never state on the model.

    Attributes:
        needs_checkpoint: False if ``init_weights`` alone makes the model usable.
        symmetric: Whether an image has one encoding, as a support or as a query.
        cacheable: Whether an image's encoding is independent of the rest of its batch.
    """

    needs_checkpoint = True
    symmetric = False
    cacheable = True

    def __init__(self, data_preprocessor: dict | None = None, init_cfg: dict | None = None):
        default = dict(type="mmfewshot_ext.FewShotDataPreprocessor")
        super().__init__({**default, **(data_preprocessor or {})}, init_cfg)

    @abstractmethod
    def encode_support(self, images: Tensor, annotations: Tensor) -> Encoded:
        """Encode labelled examples once, for any number of queries."""

    @abstractmethod
    def encode_query(self, images: Tensor) -> Encoded:
        """Encode images. Every tensor has one row for each."""

    @abstractmethod
    def match(self, support: Encoded, query: Encoded) -> Tensor:
        """Logits of each query against the support."""

    @abstractmethod
    def loss(self, **batch: Tensor) -> dict[str, Tensor]:
        """Losses, and values to log, for a batch of training episodes."""

    @abstractmethod
    def encode_loaded(self, loaded: Sequence[dict[str, Any]], as_support: bool) -> list[Encoded]:
        """Encode outputs of the test pipeline, each into a value that can be cached."""

    @abstractmethod
    def predict_episode(
        self, episode: Episode, supports: Sequence[Entry], queries: Sequence[Entry]
    ) -> dict[str, Any]:
        """The predictions for a test episode, in the form that the task's metric reads."""

    def set_trained_shots(self, num_shots: int) -> None:
        """Take the shape of weights that were trained with ``num_shots``, before they load."""

    def protocol(self) -> dict[str, Any]:
        """Options of the model that must be stated with its scores."""
        return {}

    def prepare(self, images: Sequence[np.ndarray]) -> Tensor:
        """Turn H x W x C BGR ``uint8`` arrays into a normalised batch on the model's device."""
        return self.data_preprocessor.normalize(torch.from_numpy(np.stack(images)))

    def forward(self, mode: str = "tensor", **batch: Tensor) -> dict[str, Tensor] | list[Tensor]:
        """Run a preprocessed batch of episodes: losses in ``loss`` mode, else their logits."""
        if mode == "loss":
            return self.loss(**batch)
        keys = "support_images", "support_labels", "query_images"
        return [
            self.match(self.encode_support(images, labels), self.encode_query(queries))
            for images, labels, queries in zip(*(batch[key] for key in keys), strict=True)
        ]
