"""A faster copy of a frozen module that never outlives the module's weights."""

import copy
import itertools
from typing import Any

import torch
from mmcv.cnn import fuse_conv_bn
from torch import nn

from mmfewshot_ext.compat import is_compiling


class FoldedCopy:
    """Gives a frozen module with its BatchNorms folded into their convolutions.

    The module itself keeps its layers and its state dict. The copy is made again whenever a
    weight has been loaded, moved or changed in place, and after :meth:`clear`. Only modules
    that declare ``foldable`` are copied: each of their norms directly follows its convolution.
    """

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._stamp: list[tuple[int, int]] | None = None
        self._copy = nn.Module()

    def of(self, module: nn.Module) -> Any:
        if is_compiling() or not getattr(module, "foldable", False):
            return module
        tensors = itertools.chain(module.parameters(), module.buffers())
        stamp = [(tensor.data_ptr(), tensor._version) for tensor in tensors]
        if stamp != self._stamp:
            with torch.inference_mode(False), torch.no_grad():
                folded = fuse_conv_bn(copy.deepcopy(module).double()).float()  # rounds once
                self._copy = folded.requires_grad_(False).to(memory_format=torch.channels_last)
            self._stamp = stamp
        return self._copy
