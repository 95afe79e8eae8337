"""mmengine's runner, for what neither a resolved config nor a hook can do."""

from collections import Counter
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config
from mmengine.dist import barrier, is_distributed, master_only
from mmengine.hooks import Hook
from mmengine.model import revert_sync_batchnorm
from mmengine.runner import Runner
from torch import nn

from mmfewshot_ext.registry import MODEL_WRAPPERS, RUNNERS

from . import process
from .checkpoints.checkpoint import write_checkpoint
from .config.checked_config import checked_config
from .config.config_files import is_dumped_file
from .hooks.provenance_hook import start_of
from .parallel import bare_model

_runs_started: Counter[str] = Counter()


@RUNNERS.register_module()
class FewShotRunner(Runner):
    """Checks and resolves its config, runs several processes without a GPU too, and writes each
    checkpoint whole or not at all. Build it with ``from_cfg``."""

    _timestamp: str

    @classmethod
    def from_cfg(cls, cfg: Any) -> "FewShotRunner":
        written, resolved = checked_config(cfg)
        runner = super().from_cfg(resolved)
        runner.register_hook(_KeepConfigHook(written))
        return runner

    def setup_env(self, env_cfg: dict) -> None:
        process.refuse_unusable_gpu()
        process.keep_freed_memory()
        if self.launcher == "slurm":
            process.choose_slurm_port()
        if self.distributed and not is_distributed() and not torch.cuda.is_available():
            process.init_gloo(self.launcher, **env_cfg.get("dist_cfg", {}))
        super().setup_env(env_cfg)
        # mmengine names a run by its second, and runs of one name share their logs and memory.
        _runs_started[self._timestamp] += 1
        if (count := _runs_started[self._timestamp]) > 1:
            self._timestamp += f"_{count}"

    def wrap_model(self, model_wrapper_cfg: dict | None, model: nn.Module) -> nn.Module:
        trains = any(parameter.requires_grad for parameter in model.parameters())
        if torch.cuda.is_available():  # DDP refuses a model with nothing to train
            return super().wrap_model(model_wrapper_cfg, model) if trains else model.cuda()
        model = revert_sync_batchnorm(model)  # on the CPU, where mmengine would take Apple's MPS
        if not (self.distributed and trains):
            return model
        unused = self.cfg.get("find_unused_parameters", False)
        options = model_wrapper_cfg or dict(broadcast_buffers=False, find_unused_parameters=unused)
        return MODEL_WRAPPERS.build(
            {"type": "MMDistributedDataParallel", **options, "module": model}
        )

    def _log_env(self, env_cfg: dict) -> None:
        """Left to :class:`_KeepConfigHook`."""

    def dump_config(self) -> None:
        """Left to :class:`_KeepConfigHook`."""

    def _init_model_weights(self) -> None:
        if not ("reader" in self.cfg and start_of(self)):  # else nothing needs downloading
            super()._init_model_weights()

    @master_only
    def save_checkpoint(
        self,
        out_dir: str,
        filename: str,
        save_optimizer: bool = True,
        save_param_scheduler: bool = True,
        meta: dict | None = None,
        **_: Any,
    ) -> None:
        meta = {"epoch": self.epoch, "iter": self.iter, **(meta or {}), "seed": self.seed}
        meta["dataset_meta"] = getattr(self.train_dataloader.dataset, "metainfo", None)
        contents = {"meta": meta, "state_dict": bare_model(self).state_dict()}
        if save_optimizer:
            contents["optimizer"] = self.optim_wrapper.state_dict()
        if save_param_scheduler and not isinstance(self.param_schedulers, dict):
            contents["param_schedulers"] = [s.state_dict() for s in self.param_schedulers or []]
        self.call_hook("before_save_checkpoint", checkpoint=contents)
        write_checkpoint(Path(out_dir, filename), contents)


class _KeepConfigHook(Hook):
    """Logs the config once nothing can refuse the run any more, and keeps it with a training run.

    So an error is not buried under the config, and no test or failure replaces a run's config.
    """

    priority = "LOWEST"

    def __init__(self, written: Config):
        self.written = written

    def before_test(self, runner: Any) -> None:
        Runner._log_env(runner, runner.cfg.get("env_cfg") or {})

    def before_train(self, runner: Any) -> None:
        self.before_test(runner)
        if runner.rank == 0:
            path = Path(runner.work_dir, Path(self.written.filename or "config.py").name)
            if path.exists() and not is_dumped_file(path):  # the user's own file
                path = path.with_stem(f"{path.stem}_merged")
            if self.written.get("resume"):  # a run from this file is a new run
                self.written.resume, self.written.load_from = False, None
            self.written.setdefault("launcher", "none")
            self.written.dump(str(path))

    def after_train(self, runner: Any) -> None:
        barrier()  # the last checkpoint is written
