"""Two additions to DBAM: an adapter inside its frozen backbone, and a loss of your own."""

import torch.nn.functional as F
from torch import nn

from mmfewshot_ext.registry import MODELS


@MODELS.register_module()
class BottleneckAdapter(nn.Module):
    """Adds a small correction to an N x C x h x w map. Before training, the correction is zero."""

    def __init__(self, channels, hidden_channels=8):
        super().__init__()
        self.down = nn.Conv2d(channels, hidden_channels, 1)
        self.up = nn.Conv2d(hidden_channels, channels, 1, bias=False)
        nn.init.zeros_(self.up.weight)

    def forward(self, features):
        return features + self.up(F.gelu(self.down(features)))


@MODELS.register_module()
class PriorLoss(nn.Module):
    """Draws the prior towards the true mask. That trains the adapter, which the prior reads."""

    def __init__(self, loss_weight=0.1):
        super().__init__()
        self.loss_weight = loss_weight

    def forward(self, step):
        """`step` is a `TrainingStep`: the batch, the supports, the query and the outputs."""
        prior = step.outputs["prior"]  # B x h x w, from 0 to 1
        masks = step.batch["query_labels"].eq(1).float()  # B x 1 x H x W
        target = F.adaptive_avg_pool2d(masks, prior.shape[1:])[:, 0]
        return self.loss_weight * F.mse_loss(prior, target)
