"""The optimiser's and the schedulers' part of a checkpoint."""

from typing import Any


def _schedule(runner: Any) -> dict[str, Any]:
    cfg = runner.cfg.to_dict()
    return {
        "max_iters": runner.max_iters,
        "batch_size": runner.train_loop.batches.batch_size,
        "optimizer": repr([cfg["optim_wrapper"].get(k) for k in ("optimizer", "paramwise_cfg")]),
        "param_scheduler": repr(cfg.get("param_scheduler")),
    }


def schedule_state(runner: Any) -> dict[str, Any]:
    return {
        "optimizer": runner.optim_wrapper.state_dict(),
        "param_schedulers": [scheduler.state_dict() for scheduler in runner.param_schedulers or []],
        "schedule": _schedule(runner),
    }


def load_schedule_state(runner: Any, contents: dict[str, Any]) -> None:
    """If the config's schedule is not the checkpoint's, join the config's at the same step."""
    schedulers, groups = runner.param_schedulers or [], runner.optim_wrapper.param_groups
    configured = [{k: v for k, v in group.items() if k != "params"} for group in groups]
    runner.optim_wrapper.load_state_dict(contents["optimizer"])
    changed = [k for k, value in _schedule(runner).items() if contents["schedule"][k] != value]
    if not changed:
        for scheduler, state in zip(schedulers, contents["param_schedulers"], strict=True):
            scheduler.load_state_dict(state)
        return
    runner.logger.warning(f"Resuming with the config's {', '.join(changed)}, which has changed")
    for group, values in zip(runner.optim_wrapper.param_groups, configured, strict=True):
        group.update(values)
    for _ in range(contents["meta"]["iter"]):
        for scheduler in schedulers:
            scheduler.step()
