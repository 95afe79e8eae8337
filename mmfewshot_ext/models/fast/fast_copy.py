"""The one place that speeds up a frozen network. The network itself stays a plain module."""

import copy
import itertools
import weakref
from typing import Any, cast

import torch
import torch.nn.functional as F
from timm.layers import Attention
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval
from torch.overrides import TorchFunctionMode

from mmfewshot_ext.compat import is_compiling

from .frozen import is_fixed
from .linear import dot
from .winograd import WinogradConv2d, gains_from_winograd

_copies: weakref.WeakKeyDictionary[nn.Module, tuple[list, nn.Module]] = weakref.WeakKeyDictionary()


def fast_copy(module: nn.Module, fold: bool = False) -> Any:
    """A module that computes the same as a frozen ``module``, in less time.

    Its linear layers and its attention go through :func:`dot`, and on the CPU its wide 3 x 3
    convolutions go by Winograd's method. It shares the weights that it does not change,
    and is made again whenever a weight has been loaded, moved or changed in place. A
    module that is being traced, or that is not :func:`is_fixed`, is returned as it is.

    Args:
        module: The network.
        fold: Also fold each BatchNorm into the convolution that is registered before it. That
            is right only if every BatchNorm directly follows that convolution.
    """
    if is_compiling() or module.training or not is_fixed(module):
        return module
    tensors = list(itertools.chain(module.parameters(), module.buffers()))
    if any(tensor.is_inference() for tensor in tensors):
        return module
    stamp = [(tensor.data_ptr(), tensor._version) for tensor in tensors]
    if module not in _copies or _copies[module][0] != stamp:
        with torch.inference_mode(False), torch.no_grad():
            twin = copy.deepcopy(module, {id(tensor): tensor for tensor in tensors})
            _speed_up(twin, fold)
            _speed_up_convolutions(twin)
        _copies[module] = stamp, twin
    return _copies[module][1]


def forget_copies(model: nn.Module) -> None:
    """Have the fast copies of all of a model's parts made again when they are next used."""
    for module in model.modules():
        _copies.pop(module, None)


class _DotLinear(nn.Module):
    def __init__(self, linear: nn.Linear):
        super().__init__()
        self.weight, self.bias = linear.weight, linear.bias

    def forward(self, x: Tensor) -> Tensor:
        return dot(x, self.weight, self.bias)


class _AttentionByDot(TorchFunctionMode):
    """PyTorch's fused attention goes to MKL on the CPU. On long sequences, ``dot`` is faster."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is F.scaled_dot_product_attention and len(args) == 3:
            queries = args[0]
            plain = not any(isinstance(value, Tensor) or value for value in kwargs.values())
            if plain and queries.device.type == "cpu" and queries.shape[-2] >= 512:
                scale = queries.shape[-1] ** -0.5
                heads = zip(*(part.flatten(0, -3) for part in args), strict=True)
                mixed = [dot(dot(q * scale, k).softmax(1), v.T) for q, k, v in heads]
                return torch.stack(mixed).reshape(queries.shape)
        return func(*args, **kwargs)


class _DotAttention(nn.Module):
    def __init__(self, attention: nn.Module):
        super().__init__()
        self.attention = attention

    def forward(self, *arguments: Any, **options: Any) -> Tensor:
        with _AttentionByDot():
            return self.attention(*arguments, **options)


def _speed_up(module: nn.Module, fold: bool) -> None:
    previous = None
    for name, child in list(module.named_children()):
        if type(child) is nn.Linear:
            module.add_module(name, _DotLinear(child))
        elif fold and type(child) is nn.BatchNorm2d and type(previous) is nn.Conv2d:
            _fold(previous, child)
            module.add_module(name, nn.Identity())
        else:
            _speed_up(child, fold)
            if type(child) is Attention:
                module.add_module(name, _DotAttention(child))
        previous = child


def _speed_up_convolutions(network: nn.Module) -> None:
    for parent in list(network.modules()):
        for name, conv in parent.named_children():
            if type(conv) is not nn.Conv2d or not conv.weight.is_cpu:
                continue
            if gains_from_winograd(conv):
                parent.add_module(name, WinogradConv2d(conv))
            elif conv.kernel_size == (1, 1):
                conv.dilation = 2, 2  # which changes no result, as `dot` explains


def _fold(conv: nn.Conv2d, norm: Any) -> None:
    """Work in float64, so that the result is rounded once. Not every device has that type."""
    dtype, device = conv.weight.dtype, conv.weight.device
    # The two are copied first, since they share their weights with the network itself.
    exact_conv, exact_norm = (copy.deepcopy(each).cpu().double().eval() for each in (conv, norm))
    fused = fuse_conv_bn_eval(exact_conv, cast(nn.BatchNorm2d, exact_norm)).requires_grad_(False)
    fused.to(dtype).to(device).to(memory_format=torch.channels_last)
    conv.weight, conv.bias = fused.weight, fused.bias
