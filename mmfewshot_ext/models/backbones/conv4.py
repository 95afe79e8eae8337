"""The four-block encoder of few-shot classification."""

from collections.abc import Sequence

from mmengine.model import BaseModule
from torch import Tensor, nn

from mmfewshot_ext.models.layers.conv_block import ConvBlock
from mmfewshot_ext.registry import MODELS


@MODELS.register_module()
class Conv4(BaseModule):
    """Relation Network's encoder by default: 84 pixels become 19 x 19 cells, and 28 become 5 x 5.

    Args:
        in_channels: Of the image.
        channels: Of every block.
        paddings: One for each block.
        pool_blocks: The blocks, from 1, that end in a max-pool.
        attention: Config of the attention module, or ``None``.
        attention_blocks: The blocks, from 1, that get one.
    """

    def __init__(
        self,
        in_channels: int = 3,
        channels: int = 64,
        paddings: Sequence[int] = (0, 0, 1, 1),
        pool_blocks: Sequence[int] = (1, 2),
        attention: dict | None = None,
        attention_blocks: Sequence[int] = (1, 2),
        init_cfg: dict | None = None,
    ):
        super().__init__(init_cfg)
        self.blocks = nn.Sequential()
        for number, padding in enumerate(paddings, start=1):
            attends = attention if number in attention_blocks else None
            block = ConvBlock(in_channels, channels, padding, number in pool_blocks, attends)
            self.blocks.append(block)
            in_channels = channels

    def forward(self, images: Tensor) -> tuple[Tensor]:
        return (self.blocks(images),)
