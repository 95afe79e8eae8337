"""BAM's meta learner (Lang et al., CVPR 2022): decode a query beside a prototype and a prior."""

from collections.abc import Sequence
from typing import ClassVar

import torch
from mmengine.model import BaseModule
from torch import Tensor, nn

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.models.options import Role
from mmfewshot_ext.registry import MODELS


def conv_relu(
    before: int, after: int, kernel: int = 1, dilation: int = 1, bias: bool = False
) -> nn.Sequential:
    """A convolution that keeps the size, from ``before`` to ``after`` channels, and a ReLU."""
    padding = dilation * (kernel // 2)
    conv = nn.Conv2d(before, after, kernel, padding=padding, dilation=dilation, bias=bias)
    return nn.Sequential(conv, nn.ReLU(inplace=True))


@MODELS.register_module()
class MetaDecoder(BaseModule):
    """A replacement needs ``reduce_query``, ``reduce_support`` and ``forward``.

    Args:
        in_channels: Of the mid features, all together.
        channels: Of every hidden layer.
        dilations: Of the ASPP's 3 x 3 branches.
        feature_dropout: On the channels of the query's features and of each prototype.
        classifier_dropout: Before the last layer.
        prior_channels: How many channels the prior has.
        corrects_prior: Add the result to the prior's own log-odds. It starts at zero, so an
            untrained decoder gives the prior.
        feature_scale: Multiplies the query's features and the prototype. Under 1, the decoder
            is slower to learn the base classes by heart, and leans on the prior.
    """

    option_roles: ClassVar = {"feature_dropout": Role.TRAINING, "classifier_dropout": Role.TRAINING}

    def __init__(
        self,
        in_channels: int,
        channels: int = 256,
        dilations: Sequence[int] = (6, 12, 18),
        feature_dropout: float = 0.5,
        classifier_dropout: float = 0.1,
        init_cfg: dict | None = None,
        prior_channels: int = 1,
        corrects_prior: bool = False,
        feature_scale: float = 1.0,
    ):
        super().__init__(init_cfg)
        self.prior_channels = prior_channels
        self.corrects_prior = corrects_prior
        self.feature_scale = feature_scale
        self.reduce_query = conv_relu(in_channels, channels)
        self.reduce_support = conv_relu(in_channels, channels)
        self.query_dropout = nn.Dropout2d(feature_dropout)
        self.prototype_dropout = nn.Dropout(feature_dropout)
        self.merge = conv_relu(2 * channels + prior_channels, channels)
        self.aspp = nn.ModuleList(
            [conv_relu(channels, channels, bias=True) for _ in ("pooled", "plain")]
            + [conv_relu(channels, channels, 3, dilation, bias=True) for dilation in dilations]
        )
        for branch in self.aspp:
            nn.init.kaiming_normal_(branch.get_parameter("0.weight"))
        self.fuse = conv_relu(len(self.aspp) * channels, channels)
        self.residual = conv_relu(channels, channels, 3) + conv_relu(channels, channels, 3)
        self.classifier = conv_relu(channels, channels, 3).extend(
            [nn.Dropout2d(classifier_dropout), nn.Conv2d(channels, 2, 1)]
        )
        if corrects_prior:
            for tensor in self.classifier[-1].parameters():
                nn.init.zeros_(tensor)

    def forward(
        self, features: Tensor, prototypes: Tensor, weights: Tensor, prior: Tensor
    ) -> Tensor:
        """Logits of background and foreground, Q x 2 x h x w.

        Args:
            features: Q x C x h x w, from ``reduce_query``.
            prototypes: Q x K x C, masked averages of ``reduce_support``.
            weights: Q x K, the share of each shot.
            prior: Q x ``prior_channels`` x h x w. The first channel is from 0 to 1.
        """
        if prior.shape[1] != self.prior_channels:
            raise FewShotError(f"This prior needs meta_decoder.prior_channels={prior.shape[1]}")
        if self.feature_scale != 1:
            features, prototypes = self.feature_scale * features, self.feature_scale * prototypes
        prototype = (self.prototype_dropout(prototypes) * weights[..., None]).sum(1)
        tiled = prototype[..., None, None].expand_as(features)
        x = self.merge(join_channels([self.query_dropout(features), tiled, prior]))
        pooled = self.aspp[0](x.mean((2, 3), keepdim=True)).expand_as(x)
        x = self.fuse(join_channels([pooled, *(branch(x) for branch in self.aspp[1:])]))
        logits = self.classifier(x + self.residual(x))
        if self.corrects_prior:
            guess = prior[:, :1].float().clamp(1e-4, 1 - 1e-4)
            logits = logits + torch.cat([1 - guess, guess], dim=1).log()
        return logits


def join_channels(maps: Sequence[Tensor]) -> Tensor:
    """Join along the channels, channels-last in memory whatever the parts' layouts are."""
    return torch.cat([part.movedim(1, -1) for part in maps], dim=-1).movedim(-1, 1)
