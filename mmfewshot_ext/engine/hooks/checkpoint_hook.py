"""Checkpoints of plain data, of which an old one goes only once the new one is whole."""

import math
from pathlib import Path
from typing import Any

from mmengine import hooks
from mmengine.dist import all_reduce, is_main_process

from mmfewshot_ext.engine.checkpoints.checkpoint import POINTER, latest_checkpoint, plain
from mmfewshot_ext.engine.work_dir import CHECKPOINT_NAMES
from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.io.files import PARTIAL_SUFFIX, write_text
from mmfewshot_ext.registry import HOOKS

KEPT_INFO = ("best_", "keep_ckpt", "validated_at")  # of the message hub, for resuming


def diverged(runner: Any, symptom: str, step: int) -> FewShotError:
    """The error that ends a run whose numbers are no longer finite."""
    last = latest_checkpoint(runner.work_dir)
    kept = f"The last good checkpoint is {last}" if last else f"{runner.work_dir} has no checkpoint"
    return FewShotError(f"{symptom} at step {step}: try a lower learning rate. {kept}")


def stopped_early(runner: Any) -> bool:
    """Whether a hook has ended the training before its last step."""
    return getattr(runner.train_loop, "stop_training", False) and runner.iter < runner.max_iters


@HOOKS.register_module()
class CheckpointHook(hooks.CheckpointHook):
    """Takes the arguments of mmengine's hook. It never saves weights that are not finite.

    A run that is stopped early leaves a checkpoint too.

    Attributes:
        saving_best: Whether the checkpoint that is being written is one for ``save_best``.
    """

    saving_best = False

    def folder(self, runner: Any) -> Path:
        """Where the checkpoints will go, by mmengine's rule. Ask before training begins."""
        work_dir = Path(runner.work_dir)
        elsewhere = self.out_dir and self.out_dir != runner.work_dir
        return Path(self.out_dir, work_dir.name).absolute() if elsewhere else work_dir

    def checkpoints(self, runner: Any) -> list[Path]:
        """The files in :meth:`folder` that have names which a run may write."""
        own = self.filename_tmpl.partition("{")[0] + "*" + self.filename_tmpl.rpartition("}")[2]
        patterns = (*CHECKPOINT_NAMES, own)
        return [path for pattern in patterns for path in self.folder(runner).glob(pattern)]

    def before_train(self, runner: Any) -> None:
        super().before_train(runner)
        if is_main_process():
            for leftover in Path(self.out_dir).glob(f".*{PARTIAL_SUFFIX}"):
                leftover.unlink(missing_ok=True)

    def before_save_checkpoint(self, runner: Any, checkpoint: dict) -> None:
        info = {k: v for k, v in runner.message_hub.runtime_info.items() if k.startswith(KEPT_INFO)}
        # mmengine's history of logged values is pickled objects, which cannot be loaded safely.
        checkpoint["message_hub"] = dict(
            log_scalars={}, runtime_info=info, resumed_keys=dict.fromkeys(info, True)
        )
        checkpoint.update(plain(checkpoint))
        if not all(tensor.isfinite().all() for tensor in checkpoint["state_dict"].values()):
            raise diverged(runner, "The weights are not finite", checkpoint["meta"]["iter"])

    def after_train(self, runner: Any) -> None:
        if stopped_early(runner):
            step = runner.iter
            if self.by_epoch:
                step = math.ceil(runner.iter / len(runner.train_dataloader))
            runner.logger.info(f"Saving checkpoint at step {runner.iter}, where training stopped")
            self._save_checkpoint_with_step(
                runner, step, dict(epoch=runner.epoch, iter=runner.iter)
            )
        super().after_train(runner)

    def _save_best_checkpoint(self, runner: Any, metrics: dict) -> None:
        self.saving_best = True
        super()._save_best_checkpoint(runner, metrics)
        self.saving_best = False

    def _save_checkpoint_with_step(self, runner: Any, step: int, meta: dict) -> None:
        self.saving_best = False  # after a new best, mmengine writes the last checkpoint again
        if self.by_epoch and meta["iter"] > step * len(runner.train_dataloader):
            return  # a new best inside an epoch must not replace the last epoch's file
        if runner.distributed and runner.cfg.optim_wrapper.get("accumulative_counts", 1) > 1:
            for parameter in runner.model.parameters():  # one process saves for all
                if parameter.grad is not None:
                    all_reduce(parameter.grad, "mean")
        steps = [*(s for s in runner.message_hub.get_info("keep_ckpt_ids", []) if s != step), step]
        kept = steps[-self.max_keep_ckpts :] if self.max_keep_ckpts > 0 else steps
        runner.message_hub.update_info("keep_ckpt_ids", kept)
        name = self.filename_tmpl.format(step)
        self.last_ckpt = str(Path(self.out_dir, name).absolute())
        runner.save_checkpoint(
            self.out_dir,
            name,
            save_optimizer=self.save_optimizer,
            save_param_scheduler=self.save_param_scheduler,
            meta=meta,
        )
        if is_main_process():
            write_text(Path(runner.work_dir, POINTER), self.last_ckpt)
            for old in set(steps) - set(kept):
                Path(self.out_dir, self.filename_tmpl.format(old)).unlink(missing_ok=True)
