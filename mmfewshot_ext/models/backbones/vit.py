"""Vision transformers from timm, such as DINOv2."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from mmfewshot_ext.models.fast.fast_copy import fast_copy
from mmfewshot_ext.registry import MODELS

from .timm_base import TimmNetwork


@MODELS.register_module()
class TimmViT(TimmNetwork):
    """Returns blocks' outputs after the final norm. See :class:`TimmNetwork` for the rest.

    Args:
        model_name: timm's name with its weights' tag.
        img_size: The usual side of the input. Others work too, a little more slowly.
        out_indices: The blocks to return.
        out_type: ``"featmap"`` for N x C x h x w maps, or ``"vector"`` for N x 2C: the class
            token at length 1, then the mean patch at length 0.5.
    """

    def __init__(
        self,
        model_name: str,
        img_size: int,
        out_indices: Sequence[int] = (-1,),
        out_type: str = "featmap",
        **options: Any,
    ):
        if out_type not in ("featmap", "vector"):
            raise ValueError(f"out_type must be 'featmap' or 'vector', not {out_type!r}")
        super().__init__(model_name, img_size=img_size, dynamic_img_size=True, **options)
        self.out_indices = list(out_indices)
        self.out_type = out_type

    def forward(self, images: Tensor, blocks: Sequence[int] = ()) -> tuple[Tensor, ...]:
        """The outputs of ``blocks``, or else of ``out_indices``. Later blocks are not run."""
        outputs = fast_copy(self.net).forward_intermediates(
            images,
            indices=list(blocks) or self.out_indices,
            return_prefix_tokens=True,
            norm=True,
            stop_early=True,
            intermediates_only=True,
        )
        if self.out_type == "vector":
            return tuple(
                torch.cat([F.normalize(prefix[:, 0]), F.normalize(maps.mean((2, 3))) / 2], dim=1)
                for maps, prefix in outputs
            )
        return tuple(maps for maps, _ in outputs)

    def position_basis(self, rank: int) -> Tensor:
        """Up to ``rank`` orthonormal rows of C: where the output keeps a patch's position.

        The position embedding reaches the output through the residual connections, so these
        are its main smooth components, scaled as the final norm scales them.
        """
        height, width = self.net.patch_embed.grid_size
        embedding = self.net.pos_embed[0, -height * width :].detach().float()
        coarse = F.adaptive_avg_pool2d(embedding.T.reshape(-1, height, width), 8).flatten(1).T
        coarse = (coarse - coarse.mean(0)) * self.net.norm.weight.detach()
        return torch.linalg.svd(coarse, full_matrices=False).Vh[:rank].contiguous()
