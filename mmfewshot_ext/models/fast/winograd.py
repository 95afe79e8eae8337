"""A frozen 3 x 3 convolution with about a third of the multiplications, for the CPU.

This is F(3 x 3, 3 x 3) of Lavin and Gray, "Fast Algorithms for Convolutional Neural Networks"
(CVPR 2016). Each 3 x 3 block of outputs comes from 25 products, where the plain way takes 81.
cuDNN does the same by itself on a GPU, but oneDNN does not. The result differs from the plain
one by about 1e-5 of its largest value.
"""

from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .linear import dot

BLOCK, TILE = 3, 5  # the sides of a block of outputs, and of the tile of inputs that it sees
MIN_CHANNELS, MIN_CELLS = 256, 600  # below these, rearranging the tiles costs more than it saves


def _powers(count: int) -> Tensor:
    """Evaluates a polynomial of ``count`` coefficients at 0, 1, -1, 2 and infinity."""
    finite = torch.tensor([0, 1, -1, 2.0], dtype=torch.double)[:, None] ** torch.arange(count)
    return torch.cat([finite, torch.eye(count, dtype=torch.double)[-1:]])


def _on_both_axes(matrix: Tensor) -> Tensor:
    return torch.kron(matrix.contiguous(), matrix.contiguous()).float()


TO_OUTPUTS = _on_both_axes(_powers(BLOCK).T)
FROM_KERNEL = _on_both_axes(_powers(3))
FROM_INPUTS = _on_both_axes(torch.linalg.inv(_powers(TILE)).T)


def gains_from_winograd(conv: nn.Conv2d) -> bool:
    """Whether a convolution is wide, keeps the size of its input, and is on the CPU."""
    plain = conv.kernel_size == (3, 3) and conv.stride == (1, 1) and conv.groups == 1
    same = conv.padding == conv.dilation == conv.dilation[::-1] and conv.padding_mode == "zeros"
    wide = min(conv.in_channels, conv.out_channels) >= MIN_CHANNELS
    return plain and same and wide and conv.weight.is_cpu and conv.weight.dtype == torch.float32


class WinogradConv2d(nn.Conv2d):
    """Takes over a frozen convolution for which :func:`gains_from_winograd` holds."""

    def __init__(self, conv: nn.Conv2d):
        sizes = dict(padding=conv.dilation[0], dilation=conv.dilation[0], device="meta")
        super().__init__(conv.in_channels, conv.out_channels, 3, **sizes)  # type: ignore[arg-type]
        self.weight, self.bias = conv.weight, conv.bias

    @cached_property
    def kernels(self) -> Tensor:
        """25 x out x in. They are nearly three times the weight, and small maps never need them."""
        with torch.inference_mode(False), torch.no_grad():
            taps = self.weight.flatten(2).permute(2, 0, 1)  # 9 x out x in
            return torch.tensordot(FROM_KERNEL, taps, dims=1)

    def forward(self, input: Tensor) -> Tensor:
        count, channels, height, width = input.shape
        if count * height * width < MIN_CELLS or torch.is_autocast_cpu_enabled():
            return super().forward(input)
        # With dilation d, the map is d x d interleaved maps, each with a plain convolution.
        step = self.dilation[0]
        rows, columns = (-(-side // (BLOCK * step)) for side in (height, width))
        bottom, right = rows * BLOCK * step - height, columns * BLOCK * step - width
        cells = F.pad(input.movedim(1, -1), (0, 0, step, right + step, step, bottom + step))
        tiles = cells.unflatten(1, (-1, step)).unflatten(3, (-1, step))
        tiles = tiles.unfold(1, TILE, BLOCK).unfold(3, TILE, BLOCK)  # N, row, d, column, d, C, 5, 5
        tiles = tiles.movedim((-2, -1), (0, 1)).reshape(TILE**2, -1)
        points = (FROM_INPUTS @ tiles).view(TILE**2, -1, channels)
        products = torch.stack(list(map(dot, points, self.kernels)))
        blocks = (TO_OUTPUTS @ products.flatten(1)).view(
            BLOCK, BLOCK, count, rows, step, columns, step, -1
        )
        output = (
            blocks.permute(2, 3, 0, 4, 5, 1, 6, 7).flatten(4, 6).flatten(1, 3)[:, :height, :width]
        )
        return (output.contiguous() if self.bias is None else output + self.bias).movedim(-1, 1)
