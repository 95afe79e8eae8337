"""mmengine's runner, with settings, checked weights and exact resuming."""

import uuid
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from mmengine.dist import barrier, is_distributed, master_only
from mmengine.model import MMDistributedDataParallel, is_model_wrapper, revert_sync_batchnorm
from mmengine.runner import Runner
from torch import nn

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.registry import RUNNERS
from mmfewshot_ext.structures import Provenance

from . import process, settings, weights
from .catalog import stage_1_config
from .checkpoint import Checkpoint, latest_checkpoint, read_checkpoint, write_checkpoint
from .model_options import model_options
from .schedule import load_schedule_state, schedule_state
from .test_loop import EpisodeTestLoop
from .work_dir import make_room


@RUNNERS.register_module()
class FewShotRunner(Runner):
    """Build it with ``from_cfg``. ``self.cfg`` stays as the user wrote it."""

    _has_loaded: bool
    _details: dict[str, Any]
    _started_from: Provenance | None = None

    @classmethod
    def from_cfg(cls, cfg: Any) -> "FewShotRunner":
        settings.check_settings(cfg)
        return super().from_cfg(cfg)

    @property
    def bare_model(self) -> Any:
        return self.model.module if is_model_wrapper(self.model) else self.model

    # Building

    def setup_env(self, env_cfg: dict) -> None:
        process.keep_freed_memory()
        if self.distributed and not is_distributed() and not torch.cuda.is_available():
            process.init_gloo(self.launcher, **env_cfg.get("dist_cfg", {}))
        super().setup_env(env_cfg)

    def build_message_hub(self, message_hub: dict | None = None) -> Any:
        # mmengine names it by the second, so two quick runs would share their checkpoint lists.
        return super().build_message_hub({"name": uuid.uuid4().hex, **(message_hub or {})})

    def build_model(self, model: Any) -> nn.Module:
        return super().build_model(settings.model_config(self.cfg))

    def wrap_model(self, model_wrapper_cfg: dict | None, model: nn.Module) -> nn.Module:
        trains = any(parameter.requires_grad for parameter in model.parameters())
        if torch.cuda.is_available():  # DDP refuses a model with nothing to train
            return super().wrap_model(model_wrapper_cfg, model) if trains else model.cuda()
        model = revert_sync_batchnorm(model)  # on the CPU, where mmengine would take Apple's MPS
        if not (self.distributed and trains):
            return model
        unused = self.cfg.get("find_unused_parameters", False)
        return MMDistributedDataParallel(
            module=model, broadcast_buffers=False, find_unused_parameters=unused
        )

    def build_dataloader(self, dataloader: Any, **options: Any) -> Any:
        """For mmengine's own loops, which validate and test stage 1."""
        if isinstance(dataloader, dict):
            dataset = settings.build_dataset(self.cfg, dataloader["dataset"], testing=False)
            dataloader = dict(dataloader, dataset=dataset, persistent_workers=False)
            dataloader["collate_fn"] = dataset.collate
        return super().build_dataloader(dataloader, **options)

    def build_optim_wrapper(self, optim_wrapper: Any) -> Any:
        amp = isinstance(optim_wrapper, dict) and optim_wrapper.get("type") == "AmpOptimWrapper"
        if amp and not torch.cuda.is_available():
            optim_wrapper = {
                k: v for k, v in optim_wrapper.items() if k not in ("loss_scale", "dtype")
            }
            optim_wrapper["type"] = "CPUAmpOptimWrapper"
        return super().build_optim_wrapper(optim_wrapper)

    def scale_lr(self, optim_wrapper: Any, auto_scale_lr: dict | None = None) -> None:
        if auto_scale_lr and auto_scale_lr.get("enable"):
            # mmengine takes the batch size to be one process's, and ours is the total.
            base = auto_scale_lr["base_batch_size"] * self.world_size
            super().scale_lr(optim_wrapper, dict(auto_scale_lr, base_batch_size=base))

    def dump_config(self) -> None:
        """Left until training starts, so that no test or failure replaces a run's config."""

    # Training

    def train(self) -> nn.Module:
        if not getattr(self.bare_model, "needs_checkpoint", True):
            raise FewShotError(f"{self.cfg.filename} has nothing to train: test it as it is")
        self._details = {}
        model = super().train()
        barrier()
        return model

    def _start(self) -> str | Path | None:
        return self._load_from or (latest_checkpoint(self.work_dir) if self._resume else None)

    def _init_model_weights(self) -> None:
        if not self._start():  # else all is loaded, and nothing needs downloading
            super()._init_model_weights()

    def load_or_resume(self) -> None:
        if self._has_loaded:
            return
        start = self._start()
        if start:
            (self.resume if self._resume else self.load_checkpoint)(start)
        elif hasattr(self.bare_model, "base_learner"):
            checkpoint = self._read(self._base_checkpoint())
            weights.load_base_learner(self.bare_model, checkpoint)
            weights.check_options(checkpoint, self.cfg, "backbone.")
            self._details["base_checkpoint"] = str(checkpoint.path)
        self._has_loaded = True
        barrier()  # every process has read what may now be moved
        work_dir = Path(self.work_dir).resolve()
        continues = (
            self._resume
            and start
            and work_dir in (Path(start).resolve(), Path(start).resolve().parent)
        )
        name = Path(self.cfg.filename or "").name
        if self.rank == 0 and not continues and (old := make_room(work_dir, self.provenance, name)):
            self.logger.warning(f"The earlier run in this folder is now in {old}")
        super().dump_config()

    @property
    def provenance(self) -> Provenance:
        """What a checkpoint of this training records."""
        data = self.train_dataloader.dataset.provenance.after(self._started_from)
        options = model_options(settings.model_config(self.cfg))
        return replace(data, details=data.details | self._details, model_options=options)

    def _base_checkpoint(self) -> str:
        if self.cfg.get("base_checkpoint"):
            return str(self.cfg.base_checkpoint)
        how = "set --cfg-options base_checkpoint=FILE"
        if self.cfg.get("base_config"):
            folder = stage_1_config(self.cfg).work_dir
            if latest_checkpoint(folder):
                return folder
            how = f"{folder} holds none. Train it with --stage-1 and no --work-dir, or {how}"
        raise FewShotError(f"Stage 2 needs the checkpoint of stage 1: {how}")

    def _read(self, path: str | Path) -> Checkpoint:
        checkpoint = read_checkpoint(path)
        weights.check_base_classes(checkpoint, settings.build_reader(self.cfg, testing=False))
        self.logger.info(f"Loading {checkpoint.path}")
        return checkpoint

    def load_checkpoint(self, filename: str | Path, **_: Any) -> dict[str, Any]:
        """Start training from these weights. What they were trained on stays on record."""
        checkpoint = self._read(filename)
        self.call_hook("after_load_checkpoint", checkpoint=checkpoint.contents)
        weights.load_state(
            self.bare_model, checkpoint.state_dict, checkpoint.path, weights.NEW_IN_DBAM
        )
        self._started_from = checkpoint.provenance
        self._has_loaded = True
        return checkpoint.contents

    def resume(self, filename: str | Path, **_: Any) -> None:
        checkpoint = self._read(filename)
        contents, trained = checkpoint.contents, checkpoint.provenance
        if "optimizer" not in contents:
            raise FewShotError(f"{checkpoint.path} holds only weights: use load_from, not --resume")
        if trained.kind != self.provenance.kind:
            raise FewShotError(
                f"{checkpoint.path} is of {trained.kind}, so it cannot go on as "
                f"{self.provenance.kind}"
            )
        self.call_hook("after_load_checkpoint", checkpoint=contents)
        weights.load_state(self.bare_model, checkpoint.state_dict, checkpoint.path)
        weights.check_options(checkpoint, self.cfg)
        load_schedule_state(self, contents)
        self.message_hub.update_info_dict(contents["runtime_info"])
        self.train_loop.iter = contents["meta"]["iter"]
        self._seed = contents["meta"]["seed"]
        self._started_from = trained
        self._details = {k: v for k, v in trained.details.items() if k == "base_checkpoint"}
        self._has_loaded = True
        self.logger.info(f"Resumed at step {self.iter}")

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
        meta = {"iter": self.iter, **(meta or {}), "seed": self.seed}
        state = self.bare_model.state_dict()
        if not all(tensor.isfinite().all() for tensor in state.values()):
            raise self.diverged("The weights are not finite", meta["iter"])
        info = self.message_hub.runtime_info
        contents = {
            "meta": meta,
            "state_dict": state,
            "runtime_info": {k: v for k, v in info.items() if k.startswith(("best_", "keep_ckpt"))},
        }
        if save_optimizer and save_param_scheduler:
            contents |= schedule_state(self)
        self.call_hook("before_save_checkpoint", checkpoint=contents)
        self._details["trained_steps"] = meta["iter"]
        write_checkpoint(Path(out_dir, filename), contents, self.provenance)

    def diverged(self, symptom: str, step: int) -> FewShotError:
        last = latest_checkpoint(self.work_dir)
        kept = (
            f"The last good checkpoint is {last}" if last else f"{self.work_dir} has no checkpoint"
        )
        return FewShotError(f"{symptom} at step {step}: try a lower learning rate. {kept}")

    # Testing

    def test(self, checkpoint: str | None = None) -> dict[str, Any]:
        """Test ``checkpoint``, else ``load_from``, else the model that was just trained, else
        the config's shipped weights. Returns the scores, then the protocol, as a flat dict."""
        path, source = checkpoint or self._load_from, None
        trained_here = not isinstance(self._train_loop, dict | None) and not checkpoint
        if not trained_here:
            source = weights.load_for_inference(self.bare_model, self.cfg, path)
        if source:
            weights.check_base_classes(source, settings.build_reader(self.cfg, testing=False))
        self._has_loaded = True
        loop = self.test_loop
        reader = settings.build_reader(self.cfg, testing=True)
        protocol: dict[str, Any] = {"dataset": reader.name, "fold": reader.fold}
        if isinstance(loop, EpisodeTestLoop):
            protocol |= loop.protocol()
            if source:
                seen = weights.seen_classes(source, reader.name, loop.dataset.class_names.values())
                protocol["classes_seen_in_training"] = ", ".join(seen) or None
        if source:
            protocol |= {"checkpoint": str(source.path), "trained_on": str(source.provenance)}
            protocol["trained_shots"] = source.provenance.num_shots
            protocol |= source.provenance.details
        scores = {name: float(score) for name, score in super().test().items()}
        barrier()
        return scores | {name: value for name, value in protocol.items() if value is not None}
