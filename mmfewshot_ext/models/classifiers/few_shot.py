"""Few-shot classification: a backbone, an optional neck, and a head that compares."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm
from typing_extensions import Self

from mmfewshot_ext.models.base import Entry, FewShotModel
from mmfewshot_ext.registry import MODELS
from mmfewshot_ext.structures import Encoded, Episode, stack, unbind


@MODELS.register_module()
class FewShotClassifier(FewShotModel):
    """A class is the mean of its shots' features.

    Args:
        backbone: Config of any backbone, mmpretrain's included. Its last output is used.
        head: Config of a module with ``forward(classes, queries)``, ``scores`` and ``loss``.
        neck: Config of a neck, or ``None``.
        sum_shots: Sum the shots, as Relation Network's released weights expect.
        transductive: Test with batch statistics, as the papers do. A query's result then
            depends on the other queries of its episode.
    """

    symmetric = True

    def __init__(
        self,
        backbone: dict,
        head: dict,
        neck: dict | None = None,
        sum_shots: bool = False,
        transductive: bool = False,
        data_preprocessor: dict | None = None,
        init_cfg: dict | None = None,
    ):
        super().__init__(data_preprocessor, init_cfg)
        self.backbone = MODELS.build(backbone)
        self.neck = neck and MODELS.build(neck)
        self.head = MODELS.build(head)
        self.sum_shots = sum_shots
        self.transductive = transductive
        self.cacheable = not transductive
        self.needs_checkpoint = any(weight.requires_grad for weight in self.parameters())
        self.to(memory_format=torch.channels_last)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.transductive:
            for norm in self.modules():
                if isinstance(norm, _BatchNorm):
                    norm.training = norm.training or not mode
                    norm.track_running_stats = mode
        return self

    def protocol(self) -> dict[str, Any]:
        return {"transductive": self.transductive}

    def encode_support(self, images: Tensor, annotations: Tensor) -> Encoded:
        """``annotations`` holds each image's class, from 0. Classes may differ in their shots."""
        return self.merge_shots(self.encode_query(images), annotations)

    def merge_shots(self, shots: Encoded, labels: Tensor) -> Encoded:
        """The second half of :meth:`encode_support`: ``classes``, one row for each."""
        features = shots["features"]
        members = F.one_hot(labels.to(features.device)).T.to(features.dtype)
        if not self.sum_shots:
            members = members / members.sum(1, keepdim=True)
        return {"classes": torch.tensordot(members, features, dims=1)}

    def encode_query(self, images: Tensor) -> Encoded:
        """``features``: N x h x w x C, or N x C from a backbone that gives vectors."""
        outputs = self.backbone(images)
        if self.neck:
            outputs = self.neck(outputs)
        features = outputs if isinstance(outputs, Tensor) else outputs[-1]
        return {"features": features.movedim(1, -1)}

    def match(self, support: Encoded, query: Encoded) -> Tensor:
        """Logits, queries x classes. ``head.scores`` turns them into scores in 0-1."""
        return self.head(support["classes"].movedim(-1, 1), query["features"].movedim(-1, 1))

    def loss(self, **batch: Tensor) -> dict[str, Tensor]:
        # Supports and queries share one batch: normalised apart, a handful of supports would
        # see statistics far from the running ones that they get in testing.
        images = torch.cat([batch["support_images"], batch["query_images"]], dim=1)
        images = images.flatten(0, 1).contiguous(memory_format=torch.channels_last)
        labels, num_supports = batch["query_labels"], batch["support_labels"].shape[1]
        features = self.encode_query(images)["features"].unflatten(0, (len(labels), -1))
        logits = []
        for episode, support_labels in zip(features, batch["support_labels"], strict=True):
            shots, queries = episode.tensor_split([num_supports])
            support = self.merge_shots({"features": shots}, support_labels)
            logits.append(self.match(support, {"features": queries}))
        scores, labels = torch.cat(logits), labels.flatten()
        accuracy = 100 * scores.argmax(1).eq(labels).float().mean()
        return {"loss_cls": self.head.loss(scores, labels), "accuracy": accuracy}

    def encode_loaded(self, loaded: Sequence[dict[str, Any]], as_support: bool) -> list[Encoded]:
        return unbind(self.encode_query(self.prepare([item["img"] for item in loaded])))

    def predict_episode(
        self, episode: Episode, supports: Sequence[Entry], queries: Sequence[Entry]
    ) -> dict[str, Any]:
        """``pred_labels``: each query's class, as its place among the episode's."""
        labels = torch.tensor(episode.labels(episode.supports))
        support = self.merge_shots(stack([entry.encoded for entry in supports]), labels)
        logits = self.match(support, stack([entry.encoded for entry in queries]))
        return {"pred_labels": logits.argmax(1).tolist()}
