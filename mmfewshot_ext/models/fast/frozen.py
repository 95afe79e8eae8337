"""Whether a network is a fixed function of its input, so that work on it may be saved."""

from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm


def is_fixed(network: nn.Module) -> bool:
    """False if any weight trains, or if a layer depends on its batch or on chance.

    A layer with a hook is not fixed either, since an adapter may be at work in the hook.
    """
    for layer in network.modules():
        if layer._forward_hooks or layer._forward_pre_hooks:
            return False
        if layer.training and (isinstance(layer, _BatchNorm) or "Drop" in type(layer).__name__):
            return False
        if any(weight.requires_grad for weight in layer.parameters(recurse=False)):
            return False
    return True
