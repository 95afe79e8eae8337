"""A loss on the overlap of masks, which is what segmentation is scored by."""

from torch import Tensor, nn

from mmfewshot_ext.registry import MODELS
from mmfewshot_ext.structures import IGNORE


@MODELS.register_module()
class SoftIoULoss(nn.Module):
    """One less the IoU of the foreground's probability with the true mask, for each query.

    Args:
        smoothing: This share of an image counts as correctly marked. A query without the class
            thus has a loss that grows with the area that is marked in it.
        loss_weight: Multiplies the loss.
    """

    def __init__(self, smoothing: float = 0.008, loss_weight: float = 1.0):
        super().__init__()
        self.smoothing = smoothing
        self.loss_weight = loss_weight

    def forward(self, logits: Tensor, truth: Tensor, ignore_index: int = IGNORE) -> Tensor:
        """The mean loss of N x 2 x H x W logits against N x H x W masks."""
        marked = (logits[:, 1] - logits[:, 0]).sigmoid().masked_fill(truth == ignore_index, 0)
        target = truth.eq(1).float()
        intersection = (marked * target).mean((1, 2))
        union = (marked + target).mean((1, 2)) - intersection
        iou = (intersection + self.smoothing) / (union + self.smoothing)
        return self.loss_weight * (1 - iou).mean()
