"""Normalisation on the device, so that images travel as bytes."""

from collections.abc import Sequence

import torch
from mmengine.model import BaseDataPreprocessor
from torch import Tensor

from mmfewshot_ext.registry import MODELS


@MODELS.register_module()
class FewShotDataPreprocessor(BaseDataPreprocessor):
    """Turns BGR bytes into normalised RGB, channels-last in memory.

    Args:
        mean: Per channel, in RGB order, on the scale 0-255. The default is ImageNet's.
        std: Likewise.
    """

    def __init__(
        self,
        mean: Sequence[float] = (123.675, 116.28, 103.53),
        std: Sequence[float] = (58.395, 57.12, 57.375),
    ):
        super().__init__(non_blocking=True)
        self.register_buffer("mean", torch.tensor(mean), persistent=False)
        self.register_buffer("std", torch.tensor(std), persistent=False)

    def normalize(self, images: Tensor) -> Tensor:
        """... x H x W x C ``uint8`` to ... x C x H x W ``float32``."""
        rgb = images.to(self.mean.device).flip(-1).float()
        # Constants as long as a row of pixels vectorise; three values at a time do not.
        width = images.shape[-2]
        rgb.flatten(-2).sub_(self.mean.repeat(width)).div_(self.std.repeat(width))
        return rgb.movedim(-1, -3)

    def forward(self, data: dict[str, Tensor], training: bool = False) -> dict[str, Tensor]:
        batch = self.cast_data(data)
        return {k: self.normalize(v) if k.endswith("_images") else v for k, v in batch.items()}
