"""The five steps from images to a result, which every few-shot model takes."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from mmengine.model import BaseModel
from mmengine.structures import BaseDataElement
from torch import Tensor
from typing_extensions import Self

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.structures import Encoded, Episode, stack_images

from .fast.fast_copy import forget_copies

Progress = Callable[[Sequence[Any], str], Iterable[Any]]
"""Wraps the items of a long stage, given its description."""


class Entry(NamedTuple):
    """One image: what the test pipeline made of it, and its encoding."""

    loaded: dict[str, Any]
    encoded: Encoded


class FewShotModel(BaseModel):
    """Base class of segmentors and classifiers.

    ::

        shots = model.encode_shots(images, annotations)  # each example alone
        support = model.merge_shots(shots)  # may fit something to them
        query = model.encode_query(images)  # knows no support
        outputs = model.compare([support], query)  # named tensors
        samples = model.postprocess(outputs, ...)  # OpenMMLab's data samples

    Images are N x C x H x W and normalised, as :meth:`prepare` returns them. An encoded
    support is a value, never state on the model.

    Attributes:
        needs_checkpoint: False if ``init_weights`` alone makes the model usable.
        symmetric: Whether an image has the same encoding as a support and as a query.
        cacheable: Whether an image's encoding is independent of the rest of its batch.
        inference_defaults: Options that the inferencers set, unless the config does.
        stage_1_parts: The parts whose weights can come from a first stage of training. Each
            maps its key in this model's config to its key in the first stage's.
        needs_stage_1: Whether training cannot start without those weights.
        freezes_backbone: Whether the model freezes any backbone whose config does not say
            ``frozen=False``.
    """

    needs_checkpoint = True
    symmetric = False
    cacheable = True
    inference_defaults: ClassVar[Mapping[str, Any]] = {}
    stage_1_parts: ClassVar[Mapping[str, str]] = {}
    needs_stage_1: ClassVar[bool] = False
    freezes_backbone: ClassVar[bool] = False

    def __init__(self, data_preprocessor: dict | None = None, init_cfg: dict | None = None):
        default = dict(type="mmfewshot_ext.FewShotDataPreprocessor")
        super().__init__({**default, **(data_preprocessor or {})}, init_cfg)
        if not hasattr(self.data_preprocessor, "normalize"):
            raise FewShotError(
                f"model.data_preprocessor is a {type(self.data_preprocessor).__name__}, which "
                "cannot prepare episodes. Give only its mean and std, with no type"
            )

    @abstractmethod
    def encode_shots(self, images: Tensor, annotations: Tensor, /) -> list[Encoded]:
        """Encode each example by itself, so that the result can be cached."""

    @abstractmethod
    def merge_shots(self, shots: Sequence[Encoded]) -> Encoded:
        """Make a support of encoded examples. Their order must not matter."""

    @abstractmethod
    def encode_query(self, images: Tensor) -> Encoded:
        """Encode images. Every tensor has one row for each image."""

    @abstractmethod
    def compare(self, supports: Sequence[Encoded], query: Encoded) -> dict[str, Tensor]:
        """Match queries with supports. The result has ``logits``, with a row for each query."""

    def encode_support(self, images: Tensor, annotations: Tensor) -> Encoded:
        """The short form of :meth:`encode_shots` followed by :meth:`merge_shots`."""
        return self.merge_shots(self.encode_shots(images, annotations))

    def match(self, support: Encoded, query: Encoded) -> Tensor:
        """The short form of :meth:`compare` for one support, which returns only the logits."""
        return self.compare([support], query)["logits"]

    def loss(self, *arguments: Any, **batch: Any) -> dict[str, Tensor]:
        """The losses of a batch of episodes, and other values to log.

        It is called with the keywords ``support_images``, ``support_labels``, ``query_images``,
        ``query_labels`` and ``class_indices``. Values with "loss" in their name are summed.
        """
        raise FewShotError(f"{type(self).__name__} has nothing to train: test it as it is")

    @abstractmethod
    def encode_loaded(self, loaded: Sequence[dict[str, Any]], as_support: bool) -> list[Encoded]:
        """Encode outputs of the test pipeline, each into a value that can be cached."""

    @abstractmethod
    def predict_episode(
        self, episode: Episode, supports: Sequence[Entry], queries: Sequence[Entry]
    ) -> list[BaseDataElement]:
        """A data sample for each query of a test episode, from its cached encodings."""

    @abstractmethod
    def predict_images(self, support: Encoded, images: Tensor) -> list[BaseDataElement]:
        """A data sample for each of a batch of prepared images."""

    def protocol(self) -> dict[str, Any]:
        """Options of the model that must be stated with its scores."""
        return {}

    def fix_input_size(self) -> int | None:
        """For an export: if the model chooses its own size, settle on one and return its side."""
        return None

    def prepare(self, images: Sequence[np.ndarray]) -> Tensor:
        """Turn H x W x C BGR ``uint8`` arrays into a normalised batch on the model's device."""
        return self.data_preprocessor.normalize(torch.from_numpy(stack_images(images)))

    def train(self, mode: bool = True) -> Self:
        # mmengine's EMA hook swaps weights in a way that cannot be seen, just before this call.
        forget_copies(self)
        return super().train(mode)

    def forward(self, mode: str = "tensor", **batch: Tensor) -> dict[str, Tensor] | list[Any]:
        """Run a preprocessed batch of episodes.

        Returns:
            In ``loss`` mode the losses, in ``predict`` mode a data sample for each query of
            each episode, and in ``tensor`` mode the logits of each episode.
        """
        if mode == "loss":
            return self.loss(**batch)
        supports = map(self.encode_support, batch["support_images"], batch["support_labels"])
        episodes = zip(supports, batch["query_images"], strict=True)
        if mode == "predict":
            return [sample for episode in episodes for sample in self.predict_images(*episode)]
        return [self.match(support, self.encode_query(images)) for support, images in episodes]
