"""Making several processes train as one would."""

from typing import Any

import torch
from mmengine.dist import all_reduce, broadcast, get_world_size
from mmengine.model import is_model_wrapper
from torch import Tensor, nn


def bare_model(runner: Any) -> Any:
    """A runner's model without its wrapper for several processes."""
    return runner.model.module if is_model_wrapper(runner.model) else runner.model


class LossShare:
    """Weighs this process's loss by its share of the whole batch.

    Each process's loss is a mean over its own part of the batch, and their gradients are
    averaged. That equals the mean over the whole batch only if all the parts are equally large.
    The correction must come before the backward pass, in which SyncBN mixes the processes'
    gradients. Logged values stay as they are.
    """

    def __init__(self, model: nn.Module):
        weight = next(model.parameters())
        self._factor = torch.ones((), dtype=weight.dtype, device=weight.device)
        model.register_forward_hook(self._weigh)

    def set_count(self, count: int) -> None:
        """Say how many targets this process has in the coming step. Every process calls this."""
        total = self._factor.fill_(count).clone()
        all_reduce(total)
        self._factor.mul_(get_world_size() / total.clamp(min=1))

    def _weigh(self, model: nn.Module, inputs: Any, outputs: Any) -> Any:
        if not (model.training and isinstance(outputs, dict)):
            return None
        return {k: self._weighed(v) if "loss" in k else v for k, v in outputs.items()}

    def _weighed(self, loss: Tensor | list[Tensor]) -> Any:
        if isinstance(loss, list):
            return [self._weighed(each) for each in loss]
        return loss.detach() + self._factor * (loss - loss.detach())


def share_statistics(model: nn.Module) -> None:
    """Give every process the first one's BatchNorm statistics, which checkpoints hold."""
    if get_world_size() > 1:
        for module in model.modules():
            if isinstance(module, nn.modules.batchnorm._BatchNorm):
                for buffer in module.buffers():
                    broadcast(buffer)
