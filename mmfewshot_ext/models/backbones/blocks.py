"""A ResNet that returns the output of each of its deeper blocks, as HSNet needs."""

from typing import Any

from torch import Tensor, nn

from mmfewshot_ext.registry import MODELS

from .timm_base import TimmNetwork


@MODELS.register_module()
class TimmResNetBlocks(TimmNetwork):
    """A timm ResNet that returns a map for every block of its layers 2 to 4.

    Each map is taken after the block's residual sum and before its activation. See
    :class:`TimmNetwork` for the arguments.

    Attributes:
        maps_per_level: How many maps come from each of the three layers.
        foldable: Each BatchNorm directly follows its convolution.
    """

    foldable = True

    def __init__(self, model_name: str, **options: Any):
        super().__init__(model_name, **options)
        layers = self.net.layer2, self.net.layer3, self.net.layer4
        self.maps_per_level = tuple(map(len, layers))
        self.activations = nn.ModuleList()
        for block in (block for layer in layers for block in layer):
            name = "act3" if hasattr(block, "act3") else "act2"  # a bottleneck, or a basic block
            activation = getattr(block, name)
            activation.inplace = False
            self.activations.append(activation)
            setattr(block, name, nn.Identity())

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        net, maps = self.net, []
        x = net.layer1(net.maxpool(net.act1(net.bn1(net.conv1(x)))))
        blocks = *net.layer2, *net.layer3, *net.layer4
        for block, activation in zip(blocks, self.activations, strict=True):
            maps.append(block(x))
            x = activation(maps[-1])
        return tuple(maps)
