"""BAM (Lang et al., CVPR 2022) and DBAM, which adds SEM and PFOM to it.

A meta learner segments the support's class. A frozen base learner, trained in stage 1, points
out the base classes that it would otherwise mistake for that class.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from typing_extensions import Self

from mmfewshot_ext.models.base import Entry
from mmfewshot_ext.models.layers.pooling import masked_average
from mmfewshot_ext.models.layers.prior import prior_masks, support_cells, unit_cells
from mmfewshot_ext.models.layers.resize import resize, restore
from mmfewshot_ext.models.layers.trunk import FrozenTrunk
from mmfewshot_ext.registry import MODELS
from mmfewshot_ext.structures import IGNORE, Encoded, Episode, stack, unbind

from .base import FewShotSegmentor


@MODELS.register_module()
class BaseAndMetaSegmentor(FewShotSegmentor):
    """BAM and DBAM differ only in ``ensemble.attention`` and ``loss_pfom``.

    Args:
        backbone: Config of a backbone that returns feature maps. The last feeds the prior.
        meta_decoder: Config of the meta learner.
        base_learner: Config of stage 1's head, or ``None`` for the meta learner alone.
        ensemble: Config of their ensemble, or ``None`` for the meta learner alone.
        psi_index: The map that feeds psi.
        mid_indices: The maps that feed the meta learner, at the size of the first.
        num_shots: Shots in training. Any number can be tested.
        loss_decode: Config of the loss on the final and on the meta logits.
        meta_loss_weight: The weight of the second.
        loss_pfom: Config of the prototype loss, or ``None``.
        generalized_threshold: If set, predictions also label the base classes, and the novel
            class is where its probability exceeds this.
        recognise_base_classes: Find out whether a support shows one of the base classes, and
            if so do not suppress that class. Benchmarks leave this off; inferencers set it.
    """

    def __init__(
        self,
        backbone: dict,
        meta_decoder: dict,
        base_learner: dict | None = None,
        ensemble: dict | None = None,
        psi_index: int = 2,
        mid_indices: Sequence[int] = (3, 2),
        num_shots: int = 1,
        loss_decode: dict | None = None,
        meta_loss_weight: float = 1.0,
        loss_pfom: dict | None = None,
        generalized_threshold: float | None = None,
        recognise_base_classes: bool = False,
        threshold: float = 0.0,
        data_preprocessor: dict | None = None,
        init_cfg: dict | None = None,
    ):
        super().__init__(threshold, data_preprocessor, init_cfg)
        if not base_learner and (ensemble or loss_pfom or generalized_threshold):
            raise ValueError("ensemble, loss_pfom and generalized_threshold need a base_learner")
        self.backbone = MODELS.build(backbone).requires_grad_(False)
        self.base_learner: Any = base_learner and MODELS.build(base_learner).requires_grad_(False)
        self.meta_decoder = MODELS.build(meta_decoder)
        self.ensemble = ensemble and MODELS.build(dict(ensemble, num_shots=num_shots))
        cross_entropy = dict(type="mmseg.CrossEntropyLoss", avg_non_ignore=True)
        self.loss_decode = MODELS.build(loss_decode or cross_entropy)
        self.loss_pfom: Any = loss_pfom and MODELS.build(loss_pfom)
        self.psi_index = psi_index
        self.mid_indices = mid_indices
        self.meta_loss_weight = meta_loss_weight
        self.generalized_threshold = generalized_threshold
        self.recognise_base_classes = recognise_base_classes
        self.trunk = FrozenTrunk(self.backbone, self.base_learner)
        self.to(memory_format=torch.channels_last).train()

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.trunk.freeze()
        return self

    def set_trained_shots(self, num_shots: int) -> None:
        if self.ensemble:
            self.ensemble.set_trained_shots(num_shots)

    def protocol(self) -> dict[str, Any]:
        return {**super().protocol(), "generalized_threshold": self.generalized_threshold}

    def _mid(self, maps: Sequence[Tensor]) -> Tensor:
        size = maps[self.mid_indices[0]].shape[2:]
        return torch.cat([resize(maps[index], size) for index in self.mid_indices], dim=1)

    def encode_shots(self, images: Tensor, masks: Tensor) -> list[Encoded]:
        masks = masks.eq(1).float()[:, None]
        for_pfom = bool(self.training and self.loss_pfom)
        recognise = bool(self.recognise_base_classes and self.base_learner)
        whole = for_pfom or recognise or max(self.psi_index, *self.mid_indices) >= self.trunk.depth
        maps, masked = self.trunk.masked_maps(images, masks, whole)
        features = self.meta_decoder.reduce_support(self._mid(maps))
        weights = resize(masks, features.shape[2:])
        batch = {"prototype": masked_average(features, weights), "area": weights.sum((1, 2, 3))}
        if self.ensemble:
            batch["gram"] = self.ensemble.gram(maps[self.psi_index]).expand(len(masks), -1, -1)
        if for_pfom or recognise:
            base_labels = resize(self.trunk.base_logits(maps), features.shape[2:]).argmax(1)
            if for_pfom:
                batch.update(features=features, base_labels=base_labels)
            if recognise:
                found = F.one_hot(base_labels, self.base_learner.num_classes).movedim(-1, 1)
                batch["base_inside"] = masked_average(found, weights)
                batch["base_outside"] = masked_average(found, 1 - weights)
        shots = zip(unbind(batch), masked, strict=True)
        return [dict(shot, cells=support_cells(*pair)) for shot, pair in shots]

    def merge_shots(self, shots: Sequence[Encoded]) -> Encoded:
        """Outside training, shots with an empty mask are left out: they hold no prototype."""
        if not self.training:
            shots = [shot for shot in shots if shot["area"] > 0] or shots
        cells = [shot["cells"] for shot in shots]
        support = stack([{k: v for k, v in shot.items() if k != "cells"} for shot in shots])
        support["cells"] = torch.cat(cells)
        support["owners"] = torch.cat(
            [part.new_full(part.shape[:1], k, dtype=torch.long) for k, part in enumerate(cells)]
        )
        if self.base_learner:
            # The support's own channel among the base learner's; 0 if it is no base class.
            support["base_channel"] = support["owners"].new_zeros(1)
        if "base_inside" in support:
            inside, outside = (support.pop(k).mean(0) for k in ("base_inside", "base_outside"))
            share, channel = inside.max(0, keepdim=True)
            support["base_channel"] = channel * ((share > 0.5) & (share > 2 * outside[channel]))
        return support

    def encode_query(self, images: Tensor) -> Encoded:
        maps = self.trunk.maps(images)
        features = self.meta_decoder.reduce_query(self._mid(maps))
        query = {"features": features, "cells": unit_cells(maps[-1])}
        if self.ensemble:
            query["gram"] = self.ensemble.gram(maps[self.psi_index])
        if self.base_learner:
            query["base_logits"] = resize(self.trunk.base_logits(maps), features.shape[2:])
        return query

    def compare(self, supports: Sequence[Encoded], query: Encoded) -> dict[str, Tensor]:
        """Also gives ``meta_logits``, ``prior`` and ``shot_weights``, and from the base learner
        and the ensemble ``base_logits``, ``base_map`` and ``psi``."""
        features = query["features"]
        supports = list(supports) * (len(features) // len(supports))

        def gathered(key: str) -> Tensor:
            return torch.stack([support[key] for support in supports])

        prototypes = gathered("prototype")  # Q x K x C
        if self.ensemble:
            psi = self.ensemble.psi(query["gram"], gathered("gram"))
            weights = self.ensemble.shot_weights(psi)
        else:
            weights = torch.zeros_like(prototypes[..., 0]).softmax(1)
        priors = [
            prior_masks(cells, support["cells"], support["owners"], prototypes.shape[1])
            for cells, support in zip(query["cells"], supports, strict=True)
        ]
        prior = (torch.stack(priors) * weights[..., None, None]).sum(1, keepdim=True)
        prior = resize(prior, features.shape[2:])
        logits = self.meta_decoder(features, prototypes, weights, prior)
        outputs = {"meta_logits": logits, "prior": prior[:, 0], "shot_weights": weights}
        if self.base_learner:
            outputs["base_logits"] = query["base_logits"]
        if self.ensemble:
            base = query["base_logits"].float().softmax(1)
            channels = torch.arange(base.shape[1], device=base.device)
            others = (channels > 0) & (channels != gathered("base_channel"))
            outputs["base_map"] = (base * others[..., None, None]).sum(1)
            outputs["psi"] = (psi * weights).sum(1)
            logits = self.ensemble(logits, outputs["base_map"], outputs["psi"])
        confidence = logits.float().softmax(1)[:, 1].amax((1, 2))
        return dict(outputs, logits=logits, confidence=confidence)

    def loss(self, **batch: Tensor) -> dict[str, Tensor]:
        """``batch`` holds B episodes of one query each, and their ``base_channels``."""
        masks, channels = batch["support_labels"], batch["base_channels"]
        shots = self.encode_shots(batch["support_images"].flatten(0, 1), masks.flatten(0, 1))
        starts = range(0, len(shots), masks.shape[1])
        supports = [
            dict(self.merge_shots(shots[start : start + starts.step]), base_channel=channel)
            for start, channel in zip(starts, channels[:, None], strict=True)
        ]
        query = self.encode_query(batch["query_images"].flatten(0, 1))
        outputs = self.compare(supports, query)
        truth = batch["query_labels"].flatten(0, 1).long()

        def decode_loss(logits: Tensor) -> Tensor:
            logits = resize(logits.float().contiguous(), truth.shape[1:])
            return self.loss_decode(logits, truth, ignore_index=IGNORE)

        losses = {"loss_meta": self.meta_loss_weight * decode_loss(outputs["meta_logits"])}
        if self.ensemble:
            losses.update(loss_final=decode_loss(outputs["logits"]), **self.ensemble.log_values())
        if self.loss_pfom:
            losses["loss_pfom"] = self._pfom(supports, query, outputs, channels)
        return losses

    def _pfom(
        self, supports: Sequence[Encoded], query: Encoded, outputs: Encoded, channels: Tensor
    ) -> Tensor:
        def base_prototypes(features: Tensor, labels: Tensor, own: Tensor) -> Tensor:
            return masked_average(features, ((labels > 0) & (labels != own))[:, None])

        weights = outputs["shot_weights"][..., None]
        positives = torch.stack([support["prototype"] for support in supports])
        in_supports = torch.stack(
            [base_prototypes(s["features"], s["base_labels"], s["base_channel"]) for s in supports]
        )
        base_labels = query["base_logits"].argmax(1)
        in_queries = base_prototypes(query["features"], base_labels, channels[:, None, None])
        return self.loss_pfom(
            masked_average(query["features"], outputs["logits"].argmax(1, keepdim=True)),
            (positives * weights).sum(1),
            torch.cat([in_queries, (in_supports * weights).sum(1)]),
        )

    def predict_episode(
        self, episode: Episode, supports: Sequence[Entry], queries: Sequence[Entry]
    ) -> dict[str, Any]:
        """Adds ``meta_mask``, and if asked ``generalized``: the base learner's label map, with
        the novel class as one more label."""
        result = super().predict_episode(episode, supports, queries)
        outputs, loaded = result["outputs"], queries[0].loaded
        result["meta_mask"] = (self.margin(outputs["meta_logits"], loaded) > 0).cpu().numpy()
        if self.generalized_threshold is not None:
            base = torch.stack([restore(logits, loaded) for logits in outputs["base_logits"]])
            novel = self.margin(outputs["logits"], loaded).sigmoid() > self.generalized_threshold
            result["generalized"] = torch.where(novel, len(base), base.max(0)[1]).cpu().numpy()
        return result
