"""The attention in SEM, DBAM's self-attention-based ensemble module (Eq. 14-17)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmfewshot_ext.registry import MODELS


@MODELS.register_module()
class SEMAttention(nn.Module):
    """One head over all positions of a feature map.

    Args:
        in_channels: C.
        reduction: Queries, keys and values have C / ``reduction`` channels.
        fusion: ``"residual"`` projects back to C and adds, starting at zero so that an
            untrained module changes nothing. ``"concat"`` is the literal Eq. 17.
    """

    may_start_untrained = True  # so DBAM can start from a checkpoint of BAM, which lacks it

    def __init__(self, in_channels: int, reduction: int = 8, fusion: str = "residual"):
        super().__init__()
        if fusion not in ("residual", "concat"):
            raise ValueError(f"fusion must be 'residual' or 'concat', not {fusion!r}")
        channels = max(in_channels // reduction, 1)
        self.qkv = nn.Conv2d(in_channels, 3 * channels, 1, bias=False)
        self.project = None
        if fusion == "residual":
            self.project = nn.Conv2d(channels, in_channels, 1, bias=False)
            nn.init.zeros_(self.project.weight)

    def forward(self, x: Tensor) -> Tensor:
        # N x 1 head x hw x d, with d contiguous as the fused kernels require
        tokens = self.qkv(x).flatten(2).mT.contiguous()[:, None]
        attended = F.scaled_dot_product_attention(*tokens.chunk(3, dim=-1))
        attended = attended[:, 0].unflatten(1, x.shape[2:]).permute(0, 3, 1, 2)
        if self.project is None:
            return torch.cat([x, attended], dim=1)
        return x + self.project(attended)
