"""The block that Conv4 and the relation head are made of."""

import torch.nn.functional as F
from torch import Tensor, nn

from mmfewshot_ext.registry import MODELS


class ConvBlock(nn.Module):
    """3 x 3 convolution, BatchNorm, ReLU and optionally a 2 x 2 max-pool.

    Args:
        in_channels: Channels in.
        channels: Channels out.
        padding: Of the convolution.
        pool: Whether the block halves the map.
        attention: Config of a module, such as ``CSAMNeck``, that follows the ReLU and does
            the pooling. It is built with ``in_channels`` and ``pool``.
    """

    def __init__(
        self,
        in_channels: int,
        channels: int,
        padding: int,
        pool: bool,
        attention: dict | None = None,
    ):
        super().__init__()
        self.conv = nn.Conv2d(in_channels, channels, 3, padding=padding)
        self.norm = nn.BatchNorm2d(channels)
        self.pool = pool
        self.attention = attention and MODELS.build(
            dict(attention, in_channels=channels, pool=pool)
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.after_conv(self.conv(x))

    def after_conv(self, x: Tensor) -> Tensor:
        x = self.norm(x)
        if self.attention:
            return self.attention(x.relu_())
        # The maximum commutes with ReLU, which then has a quarter of the work.
        return F.max_pool2d(x, 2).relu() if self.pool else x.relu_()
