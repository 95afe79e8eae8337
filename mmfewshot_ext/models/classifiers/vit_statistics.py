"""A vision transformer that sums an image up at several depths."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from mmfewshot_ext.models.backbones.timm_base import TimmNetwork
from mmfewshot_ext.models.fast.fast_copy import fast_copy
from mmfewshot_ext.registry import MODELS

WINDOW = 0.6
"""The deviation of the Gaussian that weights the patches, where the image spans -1 to 1."""
LEAST_VARIANCE = 1e-12


@MODELS.register_module()
class ViTStatistics(TimmNetwork):
    """Returns N x blocks x 4 x C: the class token, then the patches' mean, deviation and skew.

    The last block says what an object is. Earlier blocks, and the deviations, keep the colours
    and textures that tell cells, tissues or fields apart. The skew shows a few patches that are
    unlike the rest. Patches count for more near the centre of the image. See
    :class:`TimmNetwork` for the other arguments.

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
        grid = self.net.patch_embed.dynamic_feat_size(images.shape[-2:])
        rows, columns = (_window(length, images.device) for length in grid)
        weights = torch.outer(rows, columns).reshape(-1, 1)
        statistics = [_statistics(patches, prefix, weights) for patches, prefix in blocks]
        return (torch.stack(statistics, dim=1),)


def _window(length: int, device: torch.device) -> Tensor:
    """The weights of the patches along one side, which add up to 1."""
    positions = (2 * torch.arange(length, device=device) + 1) / length - 1
    return (-(positions / WINDOW).square() / 2).softmax(0)


def _statistics(patches: Tensor, prefix: Tensor, weights: Tensor) -> Tensor:
    # These are sums and not matrix products, which autocast would overflow in half precision.
    mean = (weights * patches).sum(1)
    offsets = patches - mean[:, None]
    squares = weights * offsets.square()
    variance = squares.sum(1).clamp(min=LEAST_VARIANCE)
    skew = (squares * offsets).sum(1) / variance
    return torch.stack([prefix[:, 0], mean, variance.sqrt(), skew], dim=1)
