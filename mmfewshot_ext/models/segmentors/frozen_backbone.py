"""Segmentors that train a decoder on the feature maps of a frozen backbone."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from typing_extensions import Self

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.models.layers.adapters import build_adapters
from mmfewshot_ext.models.layers.feature_maps import FeatureMaps
from mmfewshot_ext.models.layers.resize import resize
from mmfewshot_ext.models.losses.summed import build_loss
from mmfewshot_ext.models.options import Role
from mmfewshot_ext.registry import MODELS, component_class, constructor_parameters
from mmfewshot_ext.structures import IGNORE, Encoded, TrainingStep

from .base import FewShotSegmentor


class FrozenBackboneSegmentor(FewShotSegmentor):
    """A subclass gives :meth:`shots_from`, :meth:`query_from`, ``merge_shots`` and ``compare``.

    Since it starts from feature maps, ``BaseAndMetaSegmentor`` can wrap it and share those.

    Args:
        backbone: Config of a backbone that returns a tuple of feature maps. It is frozen unless
            this config says ``frozen=False``.
        loss_decode: Config of the loss on logits, or a list of losses to add up. The default is
            cross-entropy.
        batch_statistics: In training, let the backbone's BatchNorm use each batch's statistics
            and update its running ones, as PFENet's authors do.
        adapters: By name, modules to train inside the backbone. Each is
            ``dict(after=LAYER, module=CONFIG)``, and changes the output of that layer.
        extra_losses: By a name with "loss" in it, configs of modules that turn a
            :class:`TrainingStep` into one more loss.
        **options: See :class:`FewShotSegmentor`.

    Attributes:
        reads_base_features: Have ``BaseAndMetaSegmentor`` give the maps their ``base_features``.
    """

    stage_1_parts: ClassVar = {"backbone": "backbone"}
    freezes_backbone = True
    reads_base_features: ClassVar[bool] = False
    option_roles: ClassVar = dict.fromkeys(("batch_statistics", "extra_losses"), Role.TRAINING)

    def __init__(
        self,
        backbone: dict,
        loss_decode: dict | list[dict] | None = None,
        batch_statistics: bool = False,
        adapters: dict[str, dict] | None = None,
        extra_losses: dict[str, dict] | None = None,
        **options: Any,
    ):
        super().__init__(**options)
        self.batch_statistics = batch_statistics
        self.backbone = _build_backbone(backbone)
        self.backbone.eval()
        self.adapters = build_adapters(self.backbone, adapters or {})
        self.loss_decode = build_loss(loss_decode or dict(type="mmfewshot_ext.MaskCrossEntropy"))
        self.extra_losses = nn.ModuleDict()
        for name, config in (extra_losses or {}).items():
            if "loss" not in name:
                raise FewShotError(
                    f"model.extra_losses.{name} would only be logged: name it loss_{name}"
                )
            self.extra_losses[name] = MODELS.build(config)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.backbone.train(mode and self.batch_statistics)
        return self

    def maps(self, images: Tensor) -> FeatureMaps:
        """The backbone's maps of N x C x H x W images."""
        return FeatureMaps(self.backbone, images)

    def support_images(self, images: Tensor, masks: Tensor) -> Tensor:
        """What the backbone sees of supports with N x 1 x H x W masks. By default, everything."""
        return images

    @abstractmethod
    def shots_from(self, maps: FeatureMaps, masks: Tensor) -> list[Encoded]:
        """Encode N x 1 x H x W masks of 0.0 and 1.0 with the maps of N images, or of one."""

    @abstractmethod
    def query_from(self, maps: FeatureMaps) -> Encoded:
        """Encode queries from their maps."""

    def encode_shots(self, images: Tensor, masks: Tensor) -> list[Encoded]:
        masks = masks.eq(1).float()[:, None]
        return self.shots_from(self.maps(self.support_images(images, masks)), masks)

    def encode_query(self, images: Tensor) -> Encoded:
        return self.query_from(self.maps(images))

    def useful_shots(self, shots: Sequence[Encoded]) -> Sequence[Encoded]:
        """Outside training, leave out the shots that do not show the class."""
        return shots if self.training else [s for s in shots if self.shows_class(s)] or shots

    def loss(self, **batch: Tensor) -> dict[str, Tensor]:
        """Each of the B episodes has K shots and one query.

        The queries pass the backbone as one batch, and then each shot as another. With
        ``batch_statistics`` this grouping changes the result.
        """
        query = self.encode_query(batch["query_images"].flatten(0, 1))
        images, masks = batch["support_images"].unbind(1), batch["support_labels"].unbind(1)
        episodes = zip(*map(self.encode_shots, images, masks), strict=True)
        supports = [self.merge_shots(shots) for shots in episodes]
        outputs = self.compare(supports, query)
        losses = self.losses(outputs, batch["query_labels"].flatten(0, 1))
        return with_extra_losses(losses, self, TrainingStep(batch, supports, query, outputs))

    def losses(self, outputs: Encoded, truth: Tensor) -> dict[str, Tensor]:
        """The losses of what ``compare`` gave, against Q x H x W masks.

        Outputs whose names start with ``aux_logits`` share one auxiliary loss, their mean.
        """
        losses = {"loss_meta": self.mask_loss(outputs["logits"], truth)}
        auxiliary = [value for key, value in outputs.items() if key.startswith("aux_logits")]
        if auxiliary:
            losses["loss_aux"] = torch.stack([self.mask_loss(x, truth) for x in auxiliary]).mean()
        return losses

    def mask_loss(self, logits: Tensor, truth: Tensor) -> Tensor:
        """``loss_decode`` of Q x 2 x h x w logits, at the size of the Q x H x W masks."""
        logits = resize(logits.float().contiguous(), truth.shape[1:], self.align_corners)
        return self.loss_decode(logits, truth.long(), ignore_index=IGNORE)


def _build_backbone(config: dict) -> Any:
    """A backbone whose weights are frozen, unless its config says ``frozen=False``."""
    config = dict(config)
    given = config.pop("frozen", None)
    frozen = given is None or bool(given)
    if "frozen" not in constructor_parameters(component_class(config, MODELS)):
        backbone = MODELS.build(config)
        return backbone.requires_grad_(False) if frozen else backbone
    # This one freezes itself, and so leaves trainable what a subclass adds to it.
    backbone = MODELS.build(dict(config, frozen=frozen))
    # The flag also holds it in evaluation mode. Without the key, `batch_statistics` decides that.
    backbone.frozen = bool(given)
    return backbone


def with_extra_losses(losses: Encoded, model: Any, step: TrainingStep) -> Encoded:
    """``losses``, and the result of each of the model's ``extra_losses`` under its name."""
    losses = dict(losses)
    for name, loss in model.extra_losses.items():
        path = f"model.extra_losses.{name}"
        if name in losses:
            raise FewShotError(f"{path} has the name of one of the model's own losses")
        losses[name] = loss(step)
        if torch.is_grad_enabled() and not losses[name].requires_grad:
            raise FewShotError(f"{path} has no effect, since it depends on no weight that trains")
    return losses


def by_episode(shots: Sequence[Encoded], num_shots: int) -> list[Sequence[Encoded]]:
    """Cut the shots of a whole batch into those of each episode."""
    return [shots[start : start + num_shots] for start in range(0, len(shots), num_shots)]


def peak_probability(logits: Tensor) -> Tensor:
    """A ``confidence`` from Q x 2 x h x w logits: each query's highest foreground probability."""
    return logits.float().softmax(1)[:, 1].amax((1, 2))
