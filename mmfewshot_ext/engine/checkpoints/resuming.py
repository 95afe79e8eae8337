"""Going on from a checkpoint exactly as the unbroken run would have."""

import json
from pathlib import Path
from typing import Any

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.structures import UNVERIFIED, Provenance

from .checkpoint import Checkpoint


def _schedule(runner: Any) -> dict[str, Any]:
    cfg, loop = runner.cfg.to_dict(), runner.train_loop
    optimizer = [cfg["optim_wrapper"].get(key) for key in ("optimizer", "paramwise_cfg")]
    return {
        "max_iters": loop.max_iters,
        "batch_size": cfg["train_dataloader"].get("batch_size", 1),
        "epoch length": len(loop.dataloader),
        "optimizer": json.dumps(optimizer, sort_keys=True, default=str),
        "param_scheduler": json.dumps(cfg.get("param_scheduler"), sort_keys=True, default=str),
    }


def _parameters(runner: Any) -> list[Any]:
    return [
        each for group in runner.optim_wrapper.optimizer.param_groups for each in group["params"]
    ]


def add_training_state(runner: Any, contents: dict[str, Any]) -> None:
    """Add what mmengine's checkpoints lack: the schedule, and gradients not yet applied."""
    contents["schedule"] = _schedule(runner)
    if runner.cfg.optim_wrapper.get("accumulative_counts", 1) > 1:
        contents["gradients"] = [parameter.grad for parameter in _parameters(runner)]


def check_same_training(checkpoint: Checkpoint, run: Provenance) -> None:
    """Refuse to go on under other rules or data, since a checkpoint has one record of them."""
    trained = checkpoint.provenance
    if "optimizer" not in checkpoint.contents:
        raise FewShotError(f"{checkpoint.path} holds only weights: use load_from, not --resume")
    if trained.kind != run.kind:
        raise FewShotError(
            f"{checkpoint.path} is of {trained.kind}, so it cannot go on as {run.kind}"
        )
    # The digest of the data comes last, since a changed rule is the better explanation.
    for key, value in sorted(run.details.items(), key=lambda item: _explains_least(item[0])):
        before = trained.details.get(key, UNVERIFIED)
        if before not in (value, UNVERIFIED):
            what = f"{key.removeprefix('trained_')}={before}, but this config has {value}"
            if _explains_least(key):
                what = "other images or labels than this config has"
            raise FewShotError(
                f"{checkpoint.path} was trained with {what}. To start a new run from its "
                "weights, give it as load_from, without --resume"
            )


def _explains_least(key: str) -> bool:
    return key in ("trained_data", "trained_images")


def load_training_state(runner: Any, checkpoint: Checkpoint, folder: Path) -> None:
    """Restore the optimiser, the schedulers, the loop's place and the hooks' memory.

    Args:
        runner: Its model has the checkpoint's weights.
        checkpoint: Where to go on from.
        folder: Where this run keeps its checkpoints.
    """
    contents, loop = checkpoint.contents, runner.train_loop
    step, seed = contents["meta"]["iter"], contents["meta"]["seed"]
    if step > loop.max_iters:
        raise FewShotError(
            f"{checkpoint.path} is at step {step}, past train_cfg's {loop.max_iters}"
        )
    if (runner.cfg.get("randomness") or {}).get("seed") not in (None, seed):
        raise FewShotError(
            f"{checkpoint.path} was trained with randomness.seed={seed}: resume it with that"
        )
    info = dict(contents["message_hub"]["runtime_info"])
    for key in [key for key in info if key.startswith("best_ckpt")]:
        # mmengine deletes this file when it finds a better one, so it must be this run's own.
        own = folder / Path(info.pop(key)).name
        info |= {key: str(own)} if own.is_file() and own.parent == checkpoint.path.parent else {}
    runner.message_hub.update_info_dict(info)
    runner.set_randomness(**dict(runner.cfg.get("randomness") or {}, seed=seed))
    loop.iter = step
    loop.epoch = _load_schedule(runner, contents)
    runner.optim_wrapper.initialize_count_status(runner.model, loop.iter, loop.max_iters)
    if "gradients" in contents:
        for parameter, gradient in zip(_parameters(runner), contents["gradients"], strict=True):
            parameter.grad = None if gradient is None else gradient.to(parameter)
    runner.logger.info(f"Resumed at step {loop.iter}")


def _load_schedule(runner: Any, contents: dict[str, Any]) -> int:
    """Returns the number of finished epochs. A changed schedule is joined at the same step."""
    schedulers, groups = runner.param_schedulers or [], runner.optim_wrapper.param_groups
    configured = [{k: v for k, v in group.items() if k != "params"} for group in groups]
    runner.optim_wrapper.load_state_dict(contents["optimizer"])
    before = contents["schedule"]
    changed = [key for key, value in _schedule(runner).items() if before and before[key] != value]
    if before and not changed and "param_schedulers" in contents:
        for scheduler, state in zip(schedulers, contents["param_schedulers"], strict=True):
            scheduler.load_state_dict(state)
        return contents["meta"]["epoch"]
    if changed:
        runner.logger.warning(f"Resuming with the config's {', '.join(changed)}, which has changed")
    for group, values in zip(runner.optim_wrapper.param_groups, configured, strict=True):
        group.update(values)
    steps, epoch_steps = contents["meta"]["iter"], len(runner.train_dataloader)
    for step in range(1, steps + 1):
        for by_epoch in (False, True)[: 1 + (step % epoch_steps == 0)]:
            for scheduler in schedulers:
                if scheduler.by_epoch == by_epoch:
                    scheduler.step()
    return steps // epoch_steps
