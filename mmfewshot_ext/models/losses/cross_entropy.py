"""The default loss of the segmentors."""

import torch.nn.functional as F
from torch import Tensor, nn

from mmfewshot_ext.registry import MODELS
from mmfewshot_ext.structures import IGNORE


@MODELS.register_module()
class MaskCrossEntropy(nn.Module):
    """Cross-entropy, averaged over the pixels that are not ignored. With none, it is zero.

    This equals mmseg's ``CrossEntropyLoss(avg_non_ignore=True)``, which counts those pixels on
    the host and so makes it wait for the GPU in every step.
    """

    def forward(self, logits: Tensor, truth: Tensor, ignore_index: int = IGNORE) -> Tensor:
        """The loss of N x C x H x W logits against N x H x W labels."""
        losses = F.cross_entropy(logits, truth, ignore_index=ignore_index, reduction="none")
        return losses.sum() / truth.ne(ignore_index).sum().clamp(min=1)
