"""The block that Conv4 and the relation head are made of.

These networks are small, so passing over their maps costs as much as the arithmetic. Wherever
BatchNorm's statistics are known before its input exists, it is therefore applied to something
smaller: to the kernel, or to the two halves of a sum. The function is the same.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmfewshot_ext.registry import MODELS

Moments = tuple[Tensor, Tensor, int]
"""Each channel's mean and variance, and the number of values behind them."""


class ConvBlock(nn.Module):
    """3 x 3 convolution, BatchNorm, ReLU and optionally a 2 x 2 max-pool.

    Args:
        in_channels: Channels in.
        channels: Channels out.
        padding: Of the convolution.
        pool: Whether the block halves the map.
        attention: Config of a module, such as ``CSAMNeck``, that follows the ReLU and does
            the pooling. It is built with ``in_channels`` and ``pool``.
    """

    def __init__(
        self,
        in_channels: int,
        channels: int,
        padding: int,
        pool: bool,
        attention: dict | None = None,
    ):
        super().__init__()
        self.conv = nn.Conv2d(in_channels, channels, 3, padding=padding)
        self.norm = nn.BatchNorm2d(channels)
        self.padding = padding
        self.pool = pool
        self.attention = attention and MODELS.build(
            dict(attention, in_channels=channels, pool=pool)
        )

    def forward(self, x: Tensor) -> Tensor:
        narrow = 9 * self.conv.in_channels <= self.conv.out_channels  # as an image is
        if type(self.norm) is not nn.BatchNorm2d or (self.norm.training and not narrow):
            return self._activate(self.norm(self.conv(x)))
        scale, shift = self._normalisation(lambda: self._moments_from_patches(x))
        kernel = self.conv.weight * scale[:, None, None, None]
        if self.pool and not self.attention:  # the shift can wait until the map is smaller
            pooled = F.max_pool2d(F.conv2d(x, kernel, padding=self.padding), 2)
            return (pooled + shift[:, None, None].to(pooled.dtype)).relu_()
        return self._activate(F.conv2d(x, kernel, shift, padding=self.padding))

    def convolve_half(self, maps: Tensor, half: int) -> Tensor:
        """N x h x w x C: what the first (0) or second (1) of two joined maps adds to the result.

        A convolution of two joined maps is a sum of two convolutions, so each image needs one.
        """
        kernel = self.conv.weight.chunk(2, dim=1)[half]
        return F.conv2d(maps, kernel, padding=self.padding).movedim(1, -1)

    def forward_pairs(self, classes: Tensor, queries: Tensor) -> Tensor:
        """The block's output for each of Q queries joined with each of W classes, QW x C x h x w.

        Both arguments come from :meth:`convolve_half`.
        """
        if type(self.norm) is not nn.BatchNorm2d:  # SyncBN must see the sums themselves
            assert self.conv.bias is not None
            return self._activate(self.norm(_pair_sums(classes + self.conv.bias, queries)))
        scale, shift = self._normalisation(lambda: _moments_of_pair_sums(classes, queries))
        scale, shift = scale.to(classes.dtype), shift.to(classes.dtype)
        return self._activate(_pair_sums(classes * scale + shift, queries * scale))

    def _activate(self, x: Tensor) -> Tensor:
        if self.attention:
            return self.attention(x.relu_())
        # The maximum commutes with ReLU, which then has a quarter of the work.
        return F.max_pool2d(x, 2).relu() if self.pool else x.relu_()

    def _normalisation(self, moments: Callable[[], Moments]) -> tuple[Tensor, Tensor]:
        """The convolution's bias and the BatchNorm together, as a scale and a shift by channel.

        Args:
            moments: Gives those of the convolution without its bias, if the batch's are needed.
        """
        norm, bias = self.norm, self.conv.bias
        mean, variance = norm.running_mean, norm.running_var
        assert bias is not None and mean is not None and variance is not None
        if norm.training:
            running = mean, variance
            with torch.autocast("cuda" if bias.is_cuda else "cpu", enabled=False):
                mean, variance, count = moments()
            mean = mean + bias
            if norm.track_running_stats:
                assert norm.momentum is not None and norm.num_batches_tracked is not None
                running[0].lerp_(mean.detach(), norm.momentum)
                running[1].lerp_(variance.detach() * (count / (count - 1)), norm.momentum)
                norm.num_batches_tracked.add_(1)
        scale = norm.weight * (variance + norm.eps).rsqrt()
        return scale, norm.bias + (bias - mean) * scale

    def _moments_from_patches(self, x: Tensor) -> Moments:
        """A convolution is linear, so its moments follow from those of its 3 x 3 patches."""
        kernel = self.conv.weight.permute(0, 2, 3, 1).flatten(1)
        planes = F.pad(x.to(kernel.dtype), [self.padding] * 4).contiguous()
        height, width = planes.shape[2] - 2, planes.shape[3] - 2
        shifts = [planes[..., y : y + height, z : z + width] for y in range(3) for z in range(3)]
        patches = torch.cat(shifts, dim=1).flatten(2)  # N x 9C x hw
        centre, count = patches.mean((0, 2)), patches[:, 0].numel()
        patches = patches.sub_(centre[:, None])
        covariance = (patches @ patches.mT).sum(0) / count
        return kernel @ centre, (kernel @ covariance * kernel).sum(1).clamp(min=0), count


def _pair_sums(classes: Tensor, queries: Tensor) -> Tensor:
    """Every sum of a query's and a class's h x w x C map, as QW x C x h x w."""
    return (queries[:, None] + classes[None]).flatten(0, 1).movedim(-1, 1)


def _moments_of_pair_sums(classes: Tensor, queries: Tensor) -> Moments:
    axes, precise = (0, 1, 2), torch.promote_types(classes.dtype, torch.float32)
    means = [side.mean(axes, dtype=precise) for side in (classes, queries)]
    first, second = classes - means[0], queries - means[1]
    covariance = (first.mean(0) * second.mean(0)).mean((0, 1))
    variance = first.square().mean(axes) + second.square().mean(axes) + 2 * covariance
    return means[0] + means[1], variance.clamp(min=0), len(classes) * queries[..., 0].numel()
