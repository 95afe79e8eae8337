"""BAM's base learner: the PSPNet head."""

import warnings
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from mmseg.models.decode_heads import PSPHead
from torch import Tensor, nn

from mmfewshot_ext.registry import MODELS


@MODELS.register_module()
class BaseLearnerHead(PSPHead):
    """mmseg's ``PSPHead`` with BAM's defaults, at half the cost.

    PSPNet resizes its pooled branches to the full map and convolves them with the input.
    Both steps are linear, so here their part of the kernel (``pyramid_weight``) is applied
    to the 50 pooled cells first, and the results are resized. The function is the same, and
    the weights of a ``PSPHead`` load into it.

    Channel 0 is the background; the base classes follow in ascending order.
    """

    def __init__(self, in_channels: int, num_classes: int, channels: int = 512, **options: Any):
        defaults = dict(
            align_corners=True,
            norm_cfg=dict(type="BN"),
            loss_decode=dict(type="mmseg.CrossEntropyLoss", avg_non_ignore=True),
        )
        options = {**defaults, **options}
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "``build_loss``")  # mmseg warns about its own call
            super().__init__(
                in_channels=in_channels, channels=channels, num_classes=num_classes, **options
            )
        whole = self.bottleneck.conv
        conv = nn.Conv2d(self.in_channels, channels, 3, padding=1, bias=whole.bias is not None)
        direct, pyramid = self.split_kernel(whole.weight.detach(), self.in_channels)
        conv.weight = nn.Parameter(direct)
        self.bottleneck.conv = conv
        self.pyramid_weight = nn.Parameter(pyramid)

    @staticmethod
    def split_kernel(weight: Tensor, in_channels: int) -> tuple[Tensor, Tensor]:
        """Cut PSPNet's bottleneck kernel into ``bottleneck.conv.weight`` and ``pyramid_weight``.

        The second is branches x C x (3 x 3 x C): from a pooled cell to each tap's output.
        """
        pyramid = weight[:, in_channels:].unflatten(1, (-1, len(weight))).permute(1, 2, 3, 4, 0)
        return weight[:, :in_channels].contiguous(), pyramid.flatten(2).contiguous()

    def _load_from_state_dict(self, state_dict: dict, prefix: str, *rest: Any, **more: Any) -> None:
        """Also take the weights of a ``PSPHead``, whose kernel is in one piece."""
        kernel, pyramid = f"{prefix}bottleneck.conv.weight", f"{prefix}pyramid_weight"
        whole = self.in_channels + len(self.pool_scales) * self.channels
        if kernel in state_dict and state_dict[kernel].shape[:2] == (self.channels, whole):
            parts = self.split_kernel(state_dict[kernel], self.in_channels)
            state_dict[kernel], state_dict[pyramid] = parts
        super()._load_from_state_dict(state_dict, prefix, *rest, **more)

    def _forward_feature(self, inputs: Sequence[Tensor]) -> Tensor:
        return self.bottleneck.activate(self.features(inputs))

    def classify(self, features: Tensor) -> Tensor:
        """The logits of what :meth:`features` gave."""
        return self.cls_seg(self.bottleneck.activate(features.clone()))  # which works in place

    def features(self, inputs: Sequence[Tensor]) -> Tensor:
        """The bottleneck's output, before its activation."""
        x = self._transform_inputs(inputs)
        height, width = x.shape[2:]
        rows, row_weights = [], []
        for branch, weight in zip(self.psp_modules, self.pyramid_weight, strict=True):
            taps = (branch(x).movedim(1, -1) @ weight).unflatten(-1, (3, 3, -1))
            cells = taps.shape[1]
            # i, j: pooled cell; y, x: kernel tap; w: column of the full map
            spread = torch.einsum("nijyxc,xjw->nyiwc", taps, self._spread(cells, width, x))
            rows.append(spread.flatten(1, 2))
            row_weights.append(self._spread(cells, height, x).flatten(0, 1))
        context = torch.cat(row_weights).T @ torch.cat(rows, dim=1).flatten(2)
        x = self.bottleneck.conv(x) + context.unflatten(2, (width, -1)).movedim(-1, 1)
        if self.bottleneck.with_norm:
            x = self.bottleneck.norm(x)
        return x

    def _spread(self, cells: int, size: int, like: Tensor) -> Tensor:
        """3 x cells x size: how much of each cell each kernel tap sees at each position."""
        identity = torch.eye(cells, device=like.device)[None]
        resized = F.interpolate(identity, size, mode="linear", align_corners=self.align_corners)
        padded = F.pad(resized[0], (1, 1))
        return torch.stack([padded[:, tap : tap + size] for tap in range(3)])
