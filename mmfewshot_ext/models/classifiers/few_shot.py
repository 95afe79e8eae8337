"""Few-shot classification: a backbone, an optional neck, and a head that compares."""

from collections.abc import Sequence
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from mmpretrain.structures import DataSample
from torch import Tensor
from torch.nn.modules.batchnorm import _BatchNorm
from typing_extensions import Self

from mmfewshot_ext.models.base import Entry, FewShotModel, Progress
from mmfewshot_ext.models.options import Role
from mmfewshot_ext.registry import MODELS
from mmfewshot_ext.structures import Encoded, Episode, stack, unbind


def content_key(features: Tensor) -> Tensor:
    """A number for each of N x ... features, by which to sort them whatever order they came in."""
    return features.detach().flatten(1).float().sum(1)


@MODELS.register_module()
class FewShotClassifier(FewShotModel):
    """One support holds all the classes, whose labels count from 0.

    By default a class is the mean of its shots' features, and the head is called as
    ``head(classes, queries)``. A head that needs every example has a method
    ``fit(features, labels, num_classes)``, which returns a dict of tensors. That dict is then
    the support, and the head is called as ``head(support, queries)``. ``fit`` gets the examples
    in an order that their features decide, so the order they came in cannot matter. A head whose
    result for one query depends on the other queries says so with ``transductive = True``.
    If the class that defines the head's ``forward`` also defines ``prepare_queries(queries)``, a
    test calls that once for each image, and gives ``forward`` the result as ``prepared``.

    Args:
        backbone: Config of any backbone, mmpretrain's included. Its last output is used.
        head: Config of a module with ``forward``, ``scores`` and ``loss``.
        neck: Config of a neck, or ``None``.
        sum_shots: Sum the shots, as Relation Network's released weights expect.
        transductive: Test with batch statistics, as the papers do. A query's result then
            depends on the other queries of its episode.
    """

    symmetric = True
    option_roles: ClassVar = {"transductive": Role.ENCODING}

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
        writes_forward = next(cls for cls in type(self.head).__mro__ if "forward" in vars(cls))
        self._head_prepares = "prepare_queries" in vars(writes_forward)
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
        return {"transductive": self.transductive or getattr(self.head, "transductive", False)}

    def encode_shots(self, images: Tensor, labels: Tensor) -> list[Encoded]:
        """Each shot has its ``features`` and its ``label``. Classes may differ in their shots."""
        return unbind(dict(self.encode_query(images), label=labels.to(images.device)))

    def merge_shots(self, shots: Sequence[Encoded]) -> Encoded:
        """``classes``, with a row for each class, or what the head's ``fit`` returns."""
        batch = stack(shots)
        return self._fit(batch["features"], batch["label"], int(batch["label"].max()) + 1)

    def fit(
        self, shots: Sequence[Encoded], folds: Sequence[Sequence[int]], progress: Progress
    ) -> tuple[Encoded, dict[int, Tensor]]:
        """The support for ``classify``, and the scores that each fold gets from the other shots.

        The folds and the scores go by the shots' places. A shot whose class has no example outside
        its fold stays among the examples, and gets no scores.
        """
        labels = [int(shot["label"]) for shot in shots]
        scores: dict[int, Tensor] = {}
        for fold in map(set, progress(folds, "Self-check")):
            outside = {label for place, label in enumerate(labels) if place not in fold}
            if held := {place: shots[place] for place in sorted(fold) if labels[place] in outside}:
                rest = self.merge_shots([s for place, s in enumerate(shots) if place not in held])
                query = {"features": stack(list(held.values()))["features"]}
                scores.update(zip(held, self.compare([rest], query)["scores"].cpu(), strict=True))
        return self.merge_shots(shots), scores

    @property
    def describes_images(self) -> bool:
        """Whether :meth:`describe_images` can tell an image that is like none of the examples."""
        backbone = self.backbone
        is_vector = hasattr(self.head, "summary") or getattr(backbone, "out_type", "") == "vector"
        return getattr(backbone, "is_dinov2", False) and is_vector and not self.neck

    def describe_images(self, features: Tensor) -> Tensor:
        """N x blocks x C: for each row of ``features``, vectors of length 1 for what it shows."""
        if hasattr(self.head, "summary"):
            vectors = self.head.summary(features.movedim(-1, 1))
        else:
            vectors = features[:, None]
        return F.normalize(vectors.float(), dim=-1)

    def _fit(self, features: Tensor, labels: Tensor, num_classes: int) -> Encoded:
        labels = labels.to(features.device)
        if hasattr(self.head, "fit"):
            order = content_key(features).argsort(stable=True)
            return self.head.fit(features[order].movedim(-1, 1), labels[order], num_classes)
        members = torch.arange(num_classes, device=labels.device)[:, None].eq(labels)
        members = members.to(features.dtype)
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

    def compare(self, supports: Sequence[Encoded], query: Encoded) -> dict[str, Tensor]:
        """``logits`` and ``scores`` in 0-1, both queries x classes, against one support."""
        (support,) = supports
        classes = support if hasattr(self.head, "fit") else support["classes"].movedim(-1, 1)
        known = {"prepared": query["prepared"]} if "prepared" in query else {}
        logits = self.head(classes, query["features"].movedim(-1, 1), **known)
        return {"logits": logits, "scores": self.head.scores(logits)}

    def postprocess(self, outputs: Encoded) -> list[DataSample]:
        """A sample for each query, with ``pred_label`` and, for every class, ``pred_score``."""
        labels = outputs["logits"].argmax(1, keepdim=True).cpu()
        scores = outputs["scores"].detach().float().cpu()
        return [
            DataSample(pred_label=label, pred_score=score)
            for label, score in zip(labels.unbind(), scores.unbind(), strict=True)
        ]

    def loss(self, **batch: Tensor) -> dict[str, Tensor]:
        # Supports and queries share one batch: normalised apart, a handful of supports would
        # see statistics far from the running ones that they get in testing.
        images = torch.cat([batch["support_images"], batch["query_images"]], dim=1)
        images = images.flatten(0, 1).contiguous(memory_format=torch.channels_last)
        labels, num_supports = batch["query_labels"], batch["support_labels"].shape[1]
        num_classes = batch["class_indices"].shape[1]
        features = self.encode_query(images)["features"].unflatten(0, (len(labels), -1))
        logits = []
        for episode, support_labels in zip(features, batch["support_labels"], strict=True):
            support = self._fit(episode[:num_supports], support_labels, num_classes)
            logits.append(self.match(support, {"features": episode[num_supports:]}))
        scores, labels = torch.cat(logits), labels.flatten()
        accuracy = 100 * scores.argmax(1).eq(labels).float().mean()
        return {"loss_cls": self.head.loss(scores, labels), "accuracy": accuracy}

    def encode_loaded(self, loaded: Sequence[dict[str, Any]], as_support: bool) -> list[Encoded]:
        """An image's encoding has no label, so that it serves in any role of any episode."""
        encoded = self.encode_query(self.prepare([item["img"] for item in loaded]))
        if self._head_prepares:
            encoded["prepared"] = self.head.prepare_queries(encoded["features"].movedim(-1, 1))
        return unbind(encoded)

    def predict_episode(
        self, episode: Episode, supports: Sequence[Entry], queries: Sequence[Entry]
    ) -> list[DataSample]:
        """A class's label is its place among the episode's classes."""
        labels = torch.tensor(episode.labels(episode.supports))
        shots = zip(supports, labels, strict=True)
        support = self.merge_shots([dict(entry.encoded, label=label) for entry, label in shots])
        query = stack([entry.encoded for entry in queries])
        return self.postprocess(self.compare([support], query))

    def predict_images(self, support: Encoded, images: Tensor) -> list[DataSample]:
        return self.postprocess(self.compare([support], self.encode_query(images)))
