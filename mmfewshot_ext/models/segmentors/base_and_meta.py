"""BAM (Lang et al., CVPR 2022) and DBAM, which adds SEM and PFOM to it.

A meta learner segments the support's class. A frozen base learner, trained in stage 1, points
out the base classes that the meta learner would otherwise mistake for that class.
"""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from mmengine.structures import PixelData
from mmseg.structures import SegDataSample
from torch import Tensor
from typing_extensions import Self

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.models.fast.fast_copy import fast_copy
from mmfewshot_ext.models.layers.feature_maps import FeatureMaps
from mmfewshot_ext.models.layers.pooling import masked_average
from mmfewshot_ext.models.layers.resize import resize, restore
from mmfewshot_ext.models.losses.pfom import pfom_prototypes
from mmfewshot_ext.models.options import Role
from mmfewshot_ext.registry import MODELS
from mmfewshot_ext.structures import Encoded, TrainingStep, stack, unbind

from .base import FewShotSegmentor
from .frozen_backbone import (
    FrozenBackboneSegmentor,
    by_episode,
    peak_probability,
    with_extra_losses,
)

# What a shot has beyond the meta learner's tensors
OWN_KEYS = ("gram", "base_inside", "base_outside", "base_logits")


@MODELS.register_module()
class BaseAndMetaSegmentor(FewShotSegmentor):
    """Wraps a meta learner. BAM and DBAM differ only in ``ensemble.attention`` and ``loss_pfom``.

    A subclass may override the same methods as one of :class:`FrozenBackboneSegmentor`.

    Args:
        backbone: Config of a backbone that returns feature maps. Both learners share it. It is
            frozen unless this config says ``frozen=False``.
        meta_decoder: Config of the meta learner's decoder.
        base_learner: Config of stage 1's head, or ``None`` for the meta learner alone.
        ensemble: Config of their ensemble, or ``None`` for the meta learner alone.
        psi_index: The map that feeds psi.
        mid_indices: The maps that feed the meta learner, at the size of the first.
        num_shots: Shots in training. Any number can be tested.
        loss_decode: Config of the loss on the final and on the meta logits, or a list of them.
        meta_loss_weight: The weight of the meta learner's own losses.
        loss_pfom: Config of the prototype loss, or ``None``.
        generalized_threshold: If set, predictions also label the base classes, and the novel
            class is where its probability exceeds this.
        recognise_base_classes: Find out whether a support shows one of the base classes, and
            if so do not suppress that class. Benchmarks leave this off; inferencers set it.
        meta_learner: Config of any :class:`FrozenBackboneSegmentor`, without its backbone. The
            default is :class:`MetaLearner`.
        support_step: On a support, the base learner reads only every second row and column of
            a dilated backbone's last map, for a quarter of the cost. 1 reads them all. Its labels
            serve only to recognise base classes and to pool PFOM's negatives.
        prior: Config of the meta learner's :class:`Prior`, in place of PFENet's.
        adapters: See :class:`FrozenBackboneSegmentor`.
        extra_losses: Likewise.
        **options: See :class:`FewShotSegmentor`.
    """

    meta_learner: FrozenBackboneSegmentor
    inference_defaults: ClassVar = {"recognise_base_classes": True}
    stage_1_parts: ClassVar = {"backbone": "backbone", "base_learner": "decode_head"}
    needs_stage_1 = True
    freezes_backbone = True
    option_roles: ClassVar = {
        **dict.fromkeys(("num_shots", "meta_loss_weight", "loss_pfom"), Role.TRAINING),
        "extra_losses": Role.TRAINING,
        "recognise_base_classes": Role.ENCODING,
        "generalized_threshold": Role.OUTPUT,
    }

    def __init__(
        self,
        backbone: dict,
        meta_decoder: dict | None = None,
        base_learner: dict | None = None,
        ensemble: dict | None = None,
        psi_index: int = 2,
        mid_indices: Sequence[int] = (3, 2),
        num_shots: int = 1,
        loss_decode: dict | list[dict] | None = None,
        meta_loss_weight: float = 1.0,
        loss_pfom: dict | None = None,
        generalized_threshold: float | None = None,
        recognise_base_classes: bool = False,
        meta_learner: dict | None = None,
        support_step: int = 2,
        prior: dict | None = None,
        adapters: dict[str, dict] | None = None,
        extra_losses: dict[str, dict] | None = None,
        **options: Any,
    ):
        super().__init__(**options)
        if not base_learner and (ensemble or loss_pfom or generalized_threshold):
            raise FewShotError("ensemble, loss_pfom and generalized_threshold need a base_learner")
        config: dict[str, Any] = dict(backbone=backbone, loss_decode=loss_decode)
        if meta_decoder:
            config.update(meta_decoder=meta_decoder, mid_indices=mid_indices)
        additions = dict(prior=prior, adapters=adapters, extra_losses=extra_losses)
        config |= {key: value for key, value in additions.items() if value}
        wrapped = MODELS.build(config | (meta_learner or {"type": "mmfewshot_ext.MetaLearner"}))
        # Its parts become this model's own, so their weights are named alike, wrapped or not.
        object.__setattr__(self, "meta_learner", wrapped)
        # The meta learner's losses go through this model's `mask_loss`, which may be overridden.
        wrapped.mask_loss = self.mask_loss
        self.backbone = wrapped.backbone
        self.base_learner: Any = base_learner and MODELS.build(base_learner).requires_grad_(False)
        for name, part in wrapped.named_children():
            if not hasattr(self, name):
                self.add_module(name, part)
        if not set(wrapped.parameters()) <= set(self.parameters()):
            raise FewShotError("A meta learner must keep all its weights in sub-modules")
        self.ensemble = ensemble and MODELS.build(dict(ensemble, num_shots=num_shots))
        self.loss_pfom: Any = loss_pfom and MODELS.build(loss_pfom)
        self.align_corners = wrapped.align_corners
        self.psi_index = psi_index
        self.support_step = support_step
        self.meta_loss_weight = meta_loss_weight
        self.generalized_threshold = generalized_threshold
        self.recognise_base_classes = recognise_base_classes
        self.to(memory_format=torch.channels_last).train()

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.meta_learner.train(mode)
        if self.base_learner:
            self.base_learner.eval()
        return self

    def protocol(self) -> dict[str, Any]:
        return {**super().protocol(), "generalized_threshold": self.generalized_threshold}

    def _base_logits(self, maps: Sequence[Tensor]) -> Tensor:
        if isinstance(maps, FeatureMaps) and maps.base_features is not None:
            return self.base_learner.classify(maps.base_features)
        return fast_copy(self.base_learner)(maps)

    def maps(self, images: Tensor) -> FeatureMaps:
        """The backbone's maps of N x C x H x W images, which both learners read."""
        maps = self.meta_learner.maps(images)
        if self.meta_learner.reads_base_features and hasattr(self.base_learner, "features"):
            maps.base_features = fast_copy(self.base_learner).features(maps)
        return maps

    def encode_shots(self, images: Tensor, masks: Tensor) -> list[Encoded]:
        masks = masks.eq(1).float()[:, None]
        return self.shots_from(self.maps(self.meta_learner.support_images(images, masks)), masks)

    def shots_from(self, maps: FeatureMaps, masks: Tensor) -> list[Encoded]:
        """The meta learner's shots, with what the ensemble needs of them."""
        shots, own = self.meta_learner.shots_from(maps, masks), {}
        if self.ensemble:
            own["gram"] = self.ensemble.gram(maps[self.psi_index]).expand(len(masks), -1, -1)
        if self.loss_pfom and self.training:
            with torch.no_grad():  # only its labels are used
                logits = self._base_logits(maps.coarse(self.support_step))
            own["base_logits"] = logits.expand(len(masks), -1, -1, -1)
        if self.base_learner and self.recognise_base_classes and not self.training:
            logits = self._base_logits(maps.coarse(self.support_step))
            labels = resize(logits, maps[-2].shape[2:]).argmax(1)  # a grid that is never coarse
            found = F.one_hot(labels, self.base_learner.num_classes).movedim(-1, 1)
            weights = resize(masks, labels.shape[1:])
            own["base_inside"] = masked_average(found, weights)
            own["base_outside"] = masked_average(found, 1 - weights)
        return [a | b for a, b in zip(shots, unbind(own), strict=True)] if own else shots

    def shows_class(self, shot: Encoded) -> bool:
        return self.meta_learner.shows_class(shot)

    def useful_shots(self, shots: Sequence[Encoded]) -> Sequence[Encoded]:
        """Outside training, leave out the shots that do not show the class."""
        if not self.training:
            shots = [shot for shot in shots if self.shows_class(shot)] or shots
        return self.meta_learner.useful_shots(shots)

    def merge_shots(self, shots: Sequence[Encoded]) -> Encoded:
        """Adds ``base_channel``: the class's channel in the base learner, or 0 if it has none."""
        shots = self.useful_shots(shots)
        own = stack([{k: v for k, v in shot.items() if k in OWN_KEYS} for shot in shots])
        support = self.meta_learner.merge_shots(
            [{k: v for k, v in shot.items() if k not in OWN_KEYS} for shot in shots]
        )
        if "base_inside" in own:
            inside, outside = (own.pop(key).mean(0) for key in ("base_inside", "base_outside"))
            share, channel = inside.max(0, keepdim=True)
            own["base_channel"] = channel * ((share > 0.5) & (share > 2 * outside[channel]))
        elif self.base_learner:
            own["base_channel"] = next(iter(support.values())).new_zeros(1, dtype=torch.long)
        return support | own

    def describe_support(self, support: Encoded) -> str | None:
        if support.get("base_channel", 0):
            return "is like a base class, which is not suppressed"
        return None

    def encode_query(self, images: Tensor) -> Encoded:
        return self.query_from(self.maps(images))

    def query_from(self, maps: FeatureMaps) -> Encoded:
        """The meta learner's encoding, with the query's ``gram`` and ``base_logits``."""
        query = self.meta_learner.query_from(maps)
        if self.ensemble:
            query["gram"] = self.ensemble.gram(maps[self.psi_index])
        if self.base_learner:
            query["base_logits"] = self._base_logits(maps)
        return query

    def compare(self, supports: Sequence[Encoded], query: Encoded) -> dict[str, Tensor]:
        """Gives the meta learner's outputs, with its logits as ``meta_logits``. The base learner
        adds ``base_logits``, and the ensemble ``base_map`` and ``psi``."""
        if self.ensemble:
            supports = list(supports) * (len(query["gram"]) // len(supports))
            psi = self.ensemble.psi(query["gram"], torch.stack([s["gram"] for s in supports]))
            query = dict(query, shot_weights=self.ensemble.shot_weights(psi))
        outputs = self.meta_learner.compare(supports, query)
        logits = outputs["meta_logits"] = outputs["logits"]
        if self.base_learner:
            outputs["base_logits"] = resize(
                query["base_logits"], logits.shape[2:], self.align_corners
            )
        if self.ensemble:
            base = outputs["base_logits"].float().softmax(1)
            channels = torch.arange(base.shape[1], device=base.device)
            own = torch.stack([support["base_channel"] for support in supports])
            others = (channels > 0) & (channels != own)
            outputs["base_map"] = (base * others[..., None, None]).sum(1)
            outputs["psi"] = (psi * query["shot_weights"]).sum(1)
            logits = self.ensemble(logits, outputs["base_map"], outputs["psi"])
        return dict(outputs, logits=logits, confidence=peak_probability(logits))

    def postprocess(
        self,
        outputs: Mapping[int, Encoded],
        loaded: dict[str, Any],
        threshold: float | None = None,
        details: bool = False,
    ) -> SegDataSample:
        """The ``details`` of one class include ``pred_meta_seg``, from the meta learner alone,
        and with ``generalized_threshold`` also ``pred_generalized``: the base learner's label
        map, with the novel class as one more label."""
        sample = super().postprocess(outputs, loaded, threshold, details)
        if details and len(outputs) == 1:
            (own,) = outputs.values()
            alone = self.margin(own["meta_logits"][0], loaded) > 0
            sample.pred_meta_seg = PixelData(data=alone[None])
            if self.generalized_threshold is not None:
                channels = own["base_logits"][0]
                base = torch.stack([restore(each, loaded, self.align_corners) for each in channels])
                novel = sample.seg_logits.data[1].sigmoid() > self.generalized_threshold
                labels = torch.where(novel, len(base), base.max(0)[1])
                sample.pred_generalized = PixelData(data=labels[None])
        return sample

    def loss(self, **batch: Tensor) -> dict[str, Tensor]:
        """Each of the B episodes has K shots and one query, of one of the base classes."""
        masks, truth = batch["support_labels"], batch["query_labels"].flatten(0, 1)
        channels = batch["class_indices"] + 1  # B x 1; channel 0 is the background
        all_shots = self.encode_shots(batch["support_images"].flatten(0, 1), masks.flatten(0, 1))
        episodes = by_episode(all_shots, masks.shape[1])
        supports = [
            dict(self.merge_shots(shots), base_channel=channel)
            for shots, channel in zip(episodes, channels, strict=True)
        ]
        query = self.encode_query(batch["query_images"].flatten(0, 1))
        outputs = self.compare(supports, query)
        losses = self.losses(outputs, truth)
        if self.loss_pfom:
            if "features" not in supports[0]:
                raise FewShotError(
                    "loss_pfom needs the supports' features, which "
                    f"{type(self.meta_learner).__name__} does not keep"
                )
            on_supports = torch.cat([support["base_logits"] for support in supports])
            prototypes = pfom_prototypes(supports, on_supports, query, outputs)
            losses["loss_pfom"] = self.loss_pfom(*prototypes)
        return with_extra_losses(losses, self, TrainingStep(batch, supports, query, outputs))

    def losses(self, outputs: Encoded, truth: Tensor) -> dict[str, Tensor]:
        """The meta learner's losses and the ensemble's, against Q x H x W masks."""
        losses = self.meta_learner.losses(dict(outputs, logits=outputs["meta_logits"]), truth)
        losses = {name: self.meta_loss_weight * value for name, value in losses.items()}
        if self.ensemble:
            losses["loss_final"] = self.mask_loss(outputs["logits"], truth)
            losses |= self.ensemble.log_values()
        return losses

    def mask_loss(self, logits: Tensor, truth: Tensor) -> Tensor:
        """``loss_decode`` of the final or the meta logits, at the size of the masks."""
        return type(self.meta_learner).mask_loss(self.meta_learner, logits, truth)
