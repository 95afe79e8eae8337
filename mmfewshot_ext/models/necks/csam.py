"""C-SAM, from "Channel-spatial attention network for fewshot classification".

Channel and spatial attention look at the same features side by side, and both are added
to them: ``maxpool(Q + alpha * Q + att * Q)``.
"""

import torch.nn.functional as F
from mmengine.model import BaseModule
from torch import Tensor, nn

from mmfewshot_ext.registry import MODELS


class SpatialAttention(nn.Linear):
    """The 1 x 1 convolution from N x h x w x C cells to a weight for each, N x h x w x 1."""

    def __init__(self, in_channels: int):
        super().__init__(in_channels, 1)

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input).sigmoid()


@MODELS.register_module()
class CSAMNeck(BaseModule):
    """Channel-spatial attention on a map, or on the last of a backbone's tuple of maps.

    Args:
        in_channels: C.
        channel_attention: Whether to use the channel branch (CAB).
        spatial_attention: Whether to use the spatial branch (SAB).
        reduction: The channel branch narrows to C / ``reduction``.
        pool: Whether to end with the 2 x 2 max-pool. A side of one cell is left as it is.
    """

    def __init__(
        self,
        in_channels: int,
        channel_attention: bool = True,
        spatial_attention: bool = True,
        reduction: int = 4,
        pool: bool = True,
        init_cfg: dict | None = None,
    ):
        super().__init__(init_cfg)
        hidden = max(in_channels // reduction, 1)
        self.channel = None
        if channel_attention:
            self.channel = nn.Sequential(
                nn.Linear(in_channels, hidden),
                nn.ReLU(),
                nn.Linear(hidden, in_channels),
                nn.Sigmoid(),
            )
        self.spatial = SpatialAttention(in_channels) if spatial_attention else None
        self.pool = pool

    def forward(self, inputs: Tensor | tuple[Tensor, ...]) -> Tensor | tuple[Tensor, ...]:
        if isinstance(inputs, Tensor):
            return self._attend(inputs)
        return (*inputs[:-1], self._attend(inputs[-1]))

    def _attend(self, x: Tensor) -> Tensor:
        cells = x.movedim(1, -1)  # N x h x w x C, so that the gain is laid out like x
        gain: Tensor | float = 1.0
        if self.channel is not None:
            # `mean` would hand back its gradient in the other memory layout, which is slow.
            average = cells.sum((1, 2), keepdim=True) / x[0, 0].numel()
            gain = gain + self.channel(average)
        if self.spatial is not None:
            gain = gain + self.spatial(cells)
        x = (cells * gain).movedim(-1, 1)
        return F.max_pool2d(x, [min(side, 2) for side in x.shape[2:]]) if self.pool else x
