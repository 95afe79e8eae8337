"""Logging and checking the losses without making the host wait for the GPU in every step."""

import math
from typing import Any

import torch
from mmengine import hooks

from mmfewshot_ext.registry import HOOKS

from .checkpoint_hook import diverged

MAX_PENDING = 1000  # steps, if no logger asks sooner
MAX_OVERFLOWS = 20  # in a row; each one halves the loss scale


@HOOKS.register_module()
class RuntimeInfoHook(hooks.RuntimeInfoHook):
    """mmengine's hook, which also stops a run whose loss is not finite.

    On a GPU, the values of each step stay there until they are about to be logged, a checkpoint
    is about to be written, or validation begins. Then all of them are read at once.
    """

    def __init__(self) -> None:
        self._pending: list[tuple[int, dict[str, Any]]] = []
        self._overflows = 0

    def after_train_iter(
        self, runner: Any, batch_idx: int, data_batch: Any = None, outputs: dict | None = None
    ) -> None:
        values = {k: v.detach() if torch.is_tensor(v) else v for k, v in (outputs or {}).items()}
        self._pending.append((runner.iter + 1, values))
        loggers = [hook for hook in runner.hooks if isinstance(hook, hooks.LoggerHook)]
        if (
            not any(getattr(value, "is_cuda", False) for value in values.values())
            or any(self.every_n_inner_iters(batch_idx, logger.interval) for logger in loggers)
            or self.end_of_epoch(runner.train_dataloader, batch_idx)
            or len(self._pending) >= MAX_PENDING
        ):
            self._read_pending(runner)

    def before_save_checkpoint(self, runner: Any, checkpoint: dict) -> None:
        self._read_pending(runner)

    def before_val(self, runner: Any) -> None:
        self._read_pending(runner)
        super().before_val(runner)

    def after_train(self, runner: Any) -> None:
        self._read_pending(runner)
        super().after_train(runner)

    def _read_pending(self, runner: Any) -> None:
        pending, self._pending = self._pending, []
        tensors = [v for _, values in pending for v in values.values() if torch.is_tensor(v)]
        stacked = [tensor.reshape(()).to(tensors[0].device, torch.float32) for tensor in tensors]
        numbers = iter(torch.stack(stacked).tolist() if tensors else ())
        for step, values in pending:
            values = {k: next(numbers) if torch.is_tensor(v) else v for k, v in values.items()}
            if math.isfinite(values.get("loss", 0)):
                self._overflows = 0
                for key, value in values.items():
                    runner.message_hub.update_scalar(f"train/{key}", value)
                continue
            # In float16, the gradient scaler has skipped this step, so the weights are unharmed.
            self._overflows += 1
            scaler = getattr(runner.optim_wrapper, "loss_scaler", None)
            if not (scaler and scaler.is_enabled()) or self._overflows >= MAX_OVERFLOWS:
                raise diverged(runner, f"The loss is {values['loss']}", step)
            runner.logger.warning(f"Step {step} overflowed in float16, and was skipped")
