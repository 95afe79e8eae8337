"""Stopping a run in which a weight that should train does not."""

import functools
import re
from collections.abc import Collection
from typing import Any

from mmengine.hooks import Hook

from mmfewshot_ext.engine.parallel import bare_model
from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.registry import HOOKS

WATCHED_STEPS = 3
NUMBERED_LAYER = re.compile(r"(backbone\.\D*)(\d+)")  # such as backbone.net.blocks.11


@HOOKS.register_module()
class GradientCheckHook(Hook):
    """Names the optimizer's weights that the first steps give no gradient, not even one of zero.

    It only notes where the backward pass arrives, so it never waits for a GPU. It is added to
    every config that has a ``reader``, unless that says ``find_unused_parameters=True``.
    """

    priority = "VERY_HIGH"  # before a checkpoint is written

    def before_train(self, runner: Any) -> None:
        wrapper = runner.optim_wrapper
        wrappers = wrapper.values() if hasattr(wrapper, "values") else [wrapper]
        groups = [group for each in wrappers for group in each.optimizer.param_groups]
        optimized = {weight for group in groups for weight in group["params"]}
        self._weights = {
            name: weight
            for name, weight in bare_model(runner).named_parameters()
            if weight in optimized and weight.requires_grad
        }
        self._reached: set[str] = set()
        self._handles = [
            weight.register_post_accumulate_grad_hook(functools.partial(self._note, name))
            for name, weight in self._weights.items()
        ]
        # With several processes, PyTorch itself would fail in the second step, and name nothing.
        steps = 1 if runner.distributed else WATCHED_STEPS
        self._last_step = min(runner.iter + steps, runner.max_iters)

    def _note(self, name: str, weight: Any) -> None:
        self._reached.add(name)

    def after_train_iter(
        self, runner: Any, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        if runner.iter + 1 != self._last_step:
            return
        for handle in self._handles:
            handle.remove()
        missed = [
            name
            for name, weight in self._weights.items()
            if weight.requires_grad and name not in self._reached  # a hook may have frozen it
        ]
        if not runner.distributed:
            missed = [name for name in missed if not _serves_no_map_in_use(name, self._reached)]
        if missed:
            raise FewShotError(
                f"These weights got no gradient, so they would never train: {', '.join(missed)}. "
                "Use them in a loss, or freeze them. If only some steps use them, set "
                "find_unused_parameters=True"
            )


def _serves_no_map_in_use(name: str, reached: Collection[str]) -> bool:
    """Whether a weight lies past the last of the backbone's layers that is read.

    The same goes for ``norm0``, ``norm1`` and so on, with which some backbones finish each map.
    """
    layer = NUMBERED_LAYER.match(name)
    if not layer:
        return False
    series, number = layer[1], int(layer[2])
    matches = filter(None, map(NUMBERED_LAYER.match, reached))
    in_use = [int(match[2]) for match in matches if match[1] == series]
    if not in_use:
        return False
    return number > max(in_use) or series.endswith(".norm")
