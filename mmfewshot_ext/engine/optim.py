"""Mixed precision on the CPU, which mmengine's ``AmpOptimWrapper`` refuses."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from mmengine.optim import OptimWrapper
from torch import nn

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.registry import OPTIM_WRAPPERS


@OPTIM_WRAPPERS.register_module()
class CPUAmpOptimWrapper(OptimWrapper):
    """bfloat16 has the range of float32, so the loss needs no scaling."""

    def __init__(self, dtype: str | None = None, **options: Any):
        if dtype not in (None, "bfloat16", torch.bfloat16):
            raise FewShotError(f"optim_wrapper.dtype={dtype} needs a GPU: a CPU uses bfloat16")
        super().__init__(**options)

    @contextlib.contextmanager
    def optim_context(self, model: nn.Module) -> Iterator[None]:
        with super().optim_context(model), torch.autocast("cpu", torch.bfloat16):
            yield
