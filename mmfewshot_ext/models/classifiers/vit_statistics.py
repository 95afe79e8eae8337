"""A vision transformer that sums an image up at several depths."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from mmfewshot_ext.models.backbones.timm_base import TimmNetwork
from mmfewshot_ext.models.layers.fast_copy import fast_copy
from mmfewshot_ext.registry import MODELS


@MODELS.register_module()
class ViTStatistics(TimmNetwork):
    """Returns N x blocks x 3 x C: the class token, the mean patch and the patches' deviation.

    The last block says what an object is. Earlier blocks, and the deviations, keep the colours
    and textures that tell cells, tissues or fields apart. See :class:`TimmNetwork` for the rest.

    Args:
        model_name: timm's name with its weights' tag.
        img_size: The usual side of the input. Others work too, a little more slowly.
        depths: The blocks to describe, as shares of the network's depth: 1 is the last block.
    """

    def __init__(self, model_name: str, img_size: int, depths: Sequence[float], **options: Any):
        super().__init__(model_name, img_size=img_size, dynamic_img_size=True, **options)
        if not depths or not all(0 < share <= 1 for share in depths):
            raise ValueError(f"depths must be above 0 and at most 1, not {depths}")
        count = len(self.net.blocks)
        self.out_indices = sorted({max(round(share * count) - 1, 0) for share in depths})

    def forward(self, images: Tensor) -> tuple[Tensor]:
        blocks = fast_copy(self.net).forward_intermediates(
            images,
            indices=self.out_indices,
            return_prefix_tokens=True,
            norm=True,
            output_fmt="NLC",
            intermediates_only=True,
        )
        return (torch.stack([_statistics(*block) for block in blocks], dim=1),)


def _statistics(patches: Tensor, prefix: Tensor) -> Tensor:
    mean = patches.mean(1)
    deviation = (patches - mean[:, None]).square().mean(1).sqrt()
    return torch.stack([prefix[:, 0], mean, deviation], dim=1)
