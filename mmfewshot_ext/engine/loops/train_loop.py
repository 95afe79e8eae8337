"""Training by steps that depend only on the seed and their number."""

import bisect
import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from mmengine.runner import BaseLoop
from torch import nn

from mmfewshot_ext.datasets.randomness import STEP, seed_globals
from mmfewshot_ext.engine.config.rate_keys import check_custom_keys
from mmfewshot_ext.engine.parallel import LossShare, bare_model, share_statistics
from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.models.fast.frozen import is_fixed
from mmfewshot_ext.models.fast.map_store import MapStore
from mmfewshot_ext.registry import DATASETS, LOOPS

from .any_runner import resolved_config
from .loaders import make_loader

VAL_STEPS = 10_000
MAPS_GB = 8


class StepBatches:
    """The (seed, index) keys that one process loads at each step, from any step on.

    A batch is the same however many processes share it. A process that is left ``idle``
    repeats a sample, which then counts for nothing.
    """

    sampler = None  # mmengine's DistSamplerSeedHook looks for one to reseed

    def __init__(self, epoch_steps: int, batch_size: int, rank: int, world_size: int):
        self.epoch_steps = epoch_steps
        self.batch_size = batch_size
        self.idle = rank >= batch_size
        self.places = range(rank, batch_size, world_size) or [rank % batch_size]
        self.seed, self.steps = 0, range(0)

    def __len__(self) -> int:
        return self.epoch_steps

    def __iter__(self) -> Iterator[list[tuple[int, int]]]:
        for step in self.steps:
            yield [(self.seed, step * self.batch_size + place) for place in self.places]


@LOOPS.register_module()
class FewShotTrainLoop(BaseLoop):
    """Counts both steps and epochs, so schedulers and hooks may go by either.

    ``train_dataloader.batch_size`` is the total over all processes. An epoch has as many full
    batches as the dataset has images for, or ``train_dataloader.num_batch_per_epoch``.

    Args:
        max_epochs: The length of the run in epochs.
        max_iters: Or its length in steps.
        val_interval: Steps between validations, by default 10,000. The end always has one.
        val_begin: No validation comes before this step.
        dynamic_intervals: Pairs of a step, and the interval from that step on.
        val_by_epoch: Those three count epochs, and the default interval is 1. A config sets this
            with ``by_epoch=True``, or with the type ``EpochBasedTrainLoop``.
        maps_gb: If the dataset has ``num_views``, the memory in each process for a frozen
            backbone's maps of them, on its device; by default 8. It changes no result.
    """

    def __init__(
        self,
        runner: Any,
        dataloader: dict,
        max_epochs: float | None = None,
        max_iters: int | None = None,
        val_interval: int | None = None,
        val_begin: int = 1,
        dynamic_intervals: Sequence[tuple[int, int]] | None = None,
        val_by_epoch: bool = False,
        maps_gb: float | None = None,
    ):
        cfg = resolved_config(runner)
        if not getattr(bare_model(runner), "needs_checkpoint", True):
            raise FewShotError(f"{cfg.filename} has nothing to train: test it as it is")
        check_custom_keys(cfg, bare_model(runner))
        if max_epochs and max_iters:  # the resolved config has kept the one that was set later
            max_iters = cfg.train_cfg.max_iters
        dataloader = cfg.train_dataloader
        self.dataset = DATASETS.build(dataloader["dataset"])
        batch_size = dataloader.get("batch_size", 1)
        steps = dataloader.get("num_batch_per_epoch") or max(len(self.dataset) // batch_size, 1)
        self.batches = StepBatches(steps, batch_size, runner.rank, runner.world_size)
        options = dict(batch_sampler=self.batches, collate_fn=self.dataset.collate)
        super().__init__(runner, make_loader(dataloader, self.dataset, **options))
        runner.visualizer.dataset_meta = self.dataset.metainfo

        self.max_iters = max_iters or math.ceil((max_epochs or 0) * steps)
        self.max_epochs = math.ceil(self.max_iters / steps)
        if self.max_iters < 1:
            raise FewShotError("train_cfg needs a positive max_iters or max_epochs")
        self.val_by_epoch = val_by_epoch
        self.val_begin = val_begin
        self.val_interval = val_interval or (1 if val_by_epoch else VAL_STEPS)
        self.dynamic_intervals = sorted(
            [(0, self.val_interval), *map(tuple, dynamic_intervals or ())]
        )
        self.iter = self.epoch = 0
        self.stop_training = False
        if maps_gb is not None and not getattr(self.dataset, "num_views", None):
            raise FewShotError(
                "train_cfg.maps_gb has no effect without train_dataloader.dataset.num_views"
            )
        self.maps_gb = MAPS_GB if maps_gb is None else maps_gb
        self.store: MapStore | None = None
        self.share = self._share_batches(batch_size) if runner.world_size > 1 else None

    def _share_batches(self, batch_size: int) -> LossShare:
        runner = self.runner
        if batch_size < runner.world_size:
            problem = f"train_dataloader.batch_size={batch_size} leaves some processes without work"
            if any(isinstance(module, nn.SyncBatchNorm) for module in runner.model.modules()):
                raise FewShotError(f"{problem}, which SyncBN cannot do")
            runner.logger.warning(problem)
        if runner.auto_scale_lr and "base_batch_size" in runner.auto_scale_lr:
            # mmengine takes the batch size to be one process's, and ours is the total.
            runner.auto_scale_lr["base_batch_size"] *= runner.world_size
        return LossShare(bare_model(runner))

    def run(self) -> nn.Module:
        runner = self.runner
        runner.call_hook("before_train")
        self.store = self._map_store()
        self.batches.seed, self.batches.steps = runner.seed, range(self.iter, self.max_iters)
        batches = iter(self.dataloader)  # one pass for all epochs, so the workers never restart
        # A checkpoint is written before the validation of its step, so that may be still to do.
        # After an epoch's last step, the loop below ends the epoch first and then validates.
        if self.iter == min(self.epoch * len(self.batches), self.max_iters):
            self._validate_if_due(epoch_ended=True)
        elif self.iter < self._epoch_end():
            self._validate_if_due(epoch_ended=False)
        while self.epoch < self.max_epochs and not self.stop_training:
            runner.call_hook("before_train_epoch")
            runner.model.train()
            while self.iter < self._epoch_end() and not self.stop_training:
                self.run_iter(next(batches))
                if self.iter < self._epoch_end():
                    self._validate_if_due(epoch_ended=False)
            if self.iter < self._epoch_end():
                break
            runner.call_hook("after_train_epoch")
            self.epoch += 1
            self._validate_if_due(epoch_ended=True)
        runner.call_hook("after_train")
        return runner.model

    def _map_store(self) -> MapStore | None:
        if not getattr(self.dataset, "num_views", None):
            return None
        backbone = getattr(bare_model(self.runner), "backbone", None)
        if backbone is None or not is_fixed(backbone):
            self.runner.logger.info("No maps are kept, since the model has no frozen backbone")
            return None
        return MapStore(backbone, self.maps_gb * 2**30)

    def _epoch_end(self) -> int:
        return min((self.epoch + 1) * len(self.batches), self.max_iters)

    def _validate_if_due(self, epoch_ended: bool) -> None:
        runner = self.runner
        if runner.val_loop is None or (self.val_by_epoch and not epoch_ended):
            return
        now = self.epoch if self.val_by_epoch else self.iter
        place = bisect.bisect(self.dynamic_intervals, (now + 1, math.inf))
        self.val_interval = self.dynamic_intervals[place - 1][1]
        due = now % self.val_interval == 0 or self.iter == self.max_iters
        done = runner.message_hub.get_info("validated_at", 0) == self.iter
        if due and now >= self.val_begin and not done:
            runner.message_hub.update_info("validated_at", self.iter)
            share_statistics(runner.model)
            runner.val_loop.run()
            runner.model.train()

    def run_iter(self, batch: Any) -> None:
        runner = self.runner
        seed_globals(STEP, runner.seed, self.iter, runner.rank)
        if torch.cuda.is_initialized():
            torch.cuda.manual_seed(torch.initial_seed())
        # Logs by epoch count the steps of each epoch, and others count those of the whole run.
        index = self.iter % len(self.batches) if runner.log_processor.by_epoch else self.iter
        runner.call_hook("before_train_iter", batch_idx=index, data_batch=batch)
        if self.share:
            self.share.set_count(0 if self.batches.idle else self.dataset.count_targets(batch))
        had_room = self.store and not self.store.full
        with self.store or contextlib.nullcontext():
            outputs = runner.model.train_step(batch, optim_wrapper=runner.optim_wrapper)
        if had_room and self.store and self.store.full:
            runner.logger.warning(
                f"train_cfg.maps_gb={self.maps_gb} is full, so the backbone runs every time for "
                "the views that it does not hold"
            )
        runner.call_hook("after_train_iter", batch_idx=index, data_batch=batch, outputs=outputs)
        self.iter += 1
