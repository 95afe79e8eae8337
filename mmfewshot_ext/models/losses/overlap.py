"""A loss on the overlap of masks, which is what segmentation is scored by."""

from torch import Tensor, nn

from mmfewshot_ext.registry import MODELS
from mmfewshot_ext.structures import IGNORE


@MODELS.register_module()
class SoftIoULoss(nn.Module):
    """One less the IoU of the foreground's probability with the true masks, over a whole batch.

    As in the benchmarks' mIoU, a large object thus counts for more than a small one.

    Args:
        smoothing: This share of the pixels counts as correctly marked. A batch without the class
            thus has a loss that grows with the area that is marked in it.
        loss_weight: Multiplies the loss.
    """

    def __init__(self, smoothing: float = 0.002, loss_weight: float = 1.0):
        super().__init__()
        self.smoothing = smoothing
        self.loss_weight = loss_weight

    def forward(self, logits: Tensor, truth: Tensor, ignore_index: int = IGNORE) -> Tensor:
        """The loss of N x 2 x H x W logits against N x H x W masks."""
        background, foreground = logits.unbind(1)
        marked = (foreground - background).sigmoid().masked_fill(truth == ignore_index, 0)
        target = truth.eq(1).float()
        intersection = (marked * target).mean()
        union = (marked + target).mean() - intersection
        iou = (intersection + self.smoothing) / (union + self.smoothing)
        return self.loss_weight * (1 - iou)
