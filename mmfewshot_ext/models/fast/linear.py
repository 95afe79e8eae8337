"""Large matrix products, by the fastest route that PyTorch has on each device."""

import torch.nn.functional as F
from torch import Tensor

from mmfewshot_ext.compat import is_compiling


def dot(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
    """``a @ b.T + bias`` for ``a`` of ... x C and ``b`` of D x C.

    On the CPU this is a 1 x 1 convolution: that goes to oneDNN, whereas ``matmul`` goes to
    MKL, which runs at under half the speed on AMD processors.
    """
    if a.device.type != "cpu" or is_compiling() or len(b) < 16:
        return F.linear(a, b, bias)
    image = a.reshape(1, -1, 1, a.shape[-1]).permute(0, 3, 1, 2)
    # Dilation changes nothing here, but without it one thread would be handed to MKL again.
    product = F.conv2d(image, b[:, :, None, None], bias, dilation=2)
    return product.permute(0, 2, 3, 1).reshape(*a.shape[:-1], -1)
