"""HSNet's centre-pivot 4D convolution (Min et al., ICCV 2021).

A *volume* has a feature vector for each pair of a support cell and a query cell. Its axes are::

    N x support rows x support columns x query rows x query columns x C

In this order, both halves of the convolution read and write it channels-last without moving it.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmfewshot_ext.compat import is_compiling
from mmfewshot_ext.errors import FewShotError

from .resize import resize

GROUPS = 4


class Conv4dUnit(nn.Module):
    """A convolution over the query's axes plus one over the support's, then GroupNorm and ReLU.

    Args:
        in_channels: The channels of the input volume.
        channels: The channels of the output volume.
        kernel: The side of both kernels.
        stride: The stride along the support's axes. The query's axes keep their size.
    """

    def __init__(self, in_channels: int, channels: int, kernel: int = 3, stride: int = 1):
        super().__init__()
        if channels % GROUPS:
            raise FewShotError(f"HSNet's channels must be multiples of {GROUPS}, not {channels}")
        self.stride, self.padding = stride, kernel // 2
        self.query_conv = nn.Conv2d(in_channels, channels, kernel, 1, self.padding)
        self.support_conv = nn.Conv2d(in_channels, channels, kernel, stride, self.padding)
        self.norm = nn.GroupNorm(GROUPS, channels)

    def forward(self, volume: Tensor) -> Tensor:
        kept = volume[:, :: self.stride, :: self.stride]
        along_query = _as_volume(self.query_conv(_as_images(kept)), like=kept)
        along_support = self._convolve_support(volume).unflatten(3, volume.shape[3:5])
        return self._normalize(along_query.float() + along_support).relu_()

    def _convolve_support(self, volume: Tensor) -> Tensor:
        """A 3D convolution whose third axis, with a kernel of one, is all the query's cells."""
        x = volume.flatten(3, 4).movedim(-1, 1)
        weight, bias = self.support_conv.weight[..., None], self.support_conv.bias
        stride, padding = (self.stride, self.stride, 1), (self.padding, self.padding, 0)
        onednn = x.is_cpu and x.dtype == torch.float32 and torch.backends.mkldnn.is_available()
        if onednn and not is_compiling():
            # `conv3d` overlooks the last axis, takes one volume for tiny, and goes a slow way.
            x = torch.mkldnn_convolution(x, weight, bias, padding, stride, (1, 1, 1), 1)
        else:
            x = F.conv3d(x, weight, bias, stride, padding)
        return x.movedim(1, -1)

    def _normalize(self, volume: Tensor) -> Tensor:
        """GroupNorm. PyTorch's own adds channels-last values one by one, which is off by 4e-4 on
        a volume of full size, whereas ``mean`` adds them in a tree."""
        columns, channels = volume.shape[4:]
        rows = volume.flatten(1, 3).flatten(2)  # long rows vectorise; 16 channels do not

        def group_means(values: Tensor) -> Tensor:
            means = values.mean(1).unflatten(1, (columns, GROUPS, -1)).mean((1, 3))
            return means.repeat_interleave(channels // GROUPS, dim=1).repeat(1, columns)[:, None]

        centred = rows - group_means(rows)
        scale = (group_means(centred * centred) + self.norm.eps).rsqrt()
        weight, bias = self.norm.weight.repeat(columns), self.norm.bias.repeat(columns)
        return torch.addcmul(bias, centred, scale * weight).view(volume.shape)


def resize_query_axes(volume: Tensor, size: Sequence[int]) -> Tensor:
    """Resize a volume bilinearly to ``size`` query rows and columns."""
    return _as_volume(resize(_as_images(volume), size), like=volume)


def _as_images(volume: Tensor) -> Tensor:
    """One C x query rows x query columns image for each support cell."""
    return volume.flatten(0, 2).movedim(-1, 1)


def _as_volume(images: Tensor, like: Tensor) -> Tensor:
    return images.movedim(1, -1).unflatten(0, like.shape[:3])
