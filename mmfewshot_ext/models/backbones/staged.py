"""Convolutional backbones whose stages can be run one at a time, as BAM's prior needs."""

from collections.abc import Callable, Sequence
from typing import Any

from mmseg.models import ResNetV1c
from torch import Tensor, nn
from typing_extensions import Self

from mmfewshot_ext.registry import MODELS

from .timm_base import TimmNetwork

Stage = Callable[[Tensor], Tensor]


class StagedBackbone:
    """Mixin: the backbone returns the five maps B0 (the stem) to B4.

    Attributes:
        foldable: Each BatchNorm directly follows its convolution.
    """

    foldable = True

    def stages(self) -> Sequence[Stage]:
        raise NotImplementedError

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        return tuple(x := stage(x) for stage in self.stages())


@MODELS.register_module()
class TimmResNet(StagedBackbone, TimmNetwork):
    """A timm ResNet, dilated to ``output_stride``. See :class:`TimmNetwork` for the rest."""

    def __init__(self, model_name: str, output_stride: int = 8, **options: Any):
        super().__init__(model_name, output_stride=output_stride, **options)

    def stages(self) -> Sequence[Stage]:
        net = self.net
        stem = nn.Sequential(net.conv1, net.bn1, net.act1, net.maxpool)
        return stem, net.layer1, net.layer2, net.layer3, net.layer4


@MODELS.register_module()
class TimmVGG(StagedBackbone, TimmNetwork):
    """A timm VGG as BAM cuts it: a stage for each pool, which rounds up, and no last pool."""

    def _create(self, **source: Any) -> nn.Sequential:
        layers = super()._create(**source).features[:-1]
        for layer in layers:
            if isinstance(layer, nn.MaxPool2d):
                layer.ceil_mode = True
        return layers

    def stages(self) -> Sequence[Stage]:
        ends = [i + 1 for i, layer in enumerate(self.net) if isinstance(layer, nn.MaxPool2d)]
        return [self.net[start:end] for start, end in zip([0, *ends], [*ends, None], strict=True)]


@MODELS.register_module()
class DeepStemResNet(StagedBackbone, ResNetV1c):
    """The ResNet of BAM's released weights: three 3 x 3 convolutions in the stem, stride 8.

    Args:
        depth: 50 or 101.
        frozen: Keep the weights and the BatchNorm statistics as they are in training.
        **options: For mmseg's ``ResNetV1c``.
    """

    def __init__(self, depth: int = 50, frozen: bool = False, **options: Any):
        layout = dict(stem_channels=128, strides=(1, 2, 1, 1), dilations=(1, 1, 2, 4))
        super().__init__(depth=depth, **{**layout, **options})
        self.frozen = frozen
        if frozen:
            self.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> Self:
        super().train(mode and not self.frozen)
        return self

    def stages(self) -> Sequence[Stage]:
        stem = nn.Sequential(self.stem, self.maxpool)
        return stem, self.layer1, self.layer2, self.layer3, self.layer4
