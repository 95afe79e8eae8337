"""The four-block encoder of few-shot classification."""

from collections.abc import Sequence
from typing import ClassVar

from mmengine.model import BaseModule
from torch import Tensor, nn
from typing_extensions import Self

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.models.layers.conv_block import ConvBlock
from mmfewshot_ext.models.options import Role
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
        frozen_blocks: How many of the first blocks keep their weights and their BatchNorm
            statistics in training. The first two do most of the encoder's work.
    """

    option_roles: ClassVar = {"frozen_blocks": Role.TRAINING}

    def __init__(
        self,
        in_channels: int = 3,
        channels: int = 64,
        paddings: Sequence[int] = (0, 0, 1, 1),
        pool_blocks: Sequence[int] = (1, 2),
        attention: dict | None = None,
        attention_blocks: Sequence[int] = (1, 2),
        frozen_blocks: int = 0,
        init_cfg: dict | None = None,
    ):
        super().__init__(init_cfg)
        if frozen_blocks not in range(len(paddings) + 1):
            raise FewShotError(
                f"frozen_blocks must be a number from 0 to {len(paddings)}, not {frozen_blocks!r}"
            )
        self.blocks = nn.Sequential()
        for number, padding in enumerate(paddings, start=1):
            attends = attention if number in attention_blocks else None
            block = ConvBlock(in_channels, channels, padding, number in pool_blocks, attends)
            self.blocks.append(block)
            in_channels = channels
        self.frozen_blocks = frozen_blocks
        self.blocks[:frozen_blocks].requires_grad_(False)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.blocks[: self.frozen_blocks].eval()
        return self

    def forward(self, images: Tensor) -> tuple[Tensor]:
        return (self.blocks(images),)
