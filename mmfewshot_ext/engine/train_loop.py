"""Training by steps that depend only on the seed and their number."""

import math
from collections.abc import Iterator
from typing import Any

import torch
from mmengine.runner import BaseLoop
from torch import nn

from mmfewshot_ext.datasets.randomness import STEP, seed_globals
from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.registry import LOOPS

from .loaders import make_loader
from .process import weigh_gradients
from .settings import build_dataset


class StepBatches:
    """The (seed, index) keys that one process loads at each step, from any step on.

    A batch is the same however many processes share it. A process left without a sample
    repeats one, and its ``share`` of the gradient is zero.
    """

    def __init__(self, epoch_size: int, batch_size: int, rank: int, world_size: int):
        self.epoch_steps = max(epoch_size // batch_size, 1)
        self.batch_size = batch_size
        places = range(rank, batch_size, world_size)
        self.share = len(places) / batch_size
        self.places = places or [rank % batch_size]
        self.seed, self.steps = 0, range(0)

    def __len__(self) -> int:
        return self.epoch_steps

    def __iter__(self) -> Iterator[list[tuple[int, int]]]:
        for step in self.steps:
            yield [(self.seed, step * self.batch_size + place) for place in self.places]


@LOOPS.register_module()
class FewShotTrainLoop(BaseLoop):
    """``train_dataloader.batch_size`` is the total over all processes.

    Args:
        max_epochs: The schedule's length, turned into steps from the dataset's size.
        max_iters: The length in steps. It wins if both are given.
        val_interval: Steps between validations. The last step always has one.
    """

    max_epochs = 1  # for mmengine's hooks, a run by steps is one epoch
    epoch = 0

    def __init__(
        self,
        runner: Any,
        dataloader: dict,
        max_epochs: float | None = None,
        max_iters: int | None = None,
        val_interval: int | None = None,
    ):
        dataset = build_dataset(runner.cfg, dataloader["dataset"], testing=False)
        batch_size = dataloader["batch_size"]
        self.batches = StepBatches(len(dataset), batch_size, runner.rank, runner.world_size)
        loader = make_loader(
            dataloader, dataset, batch_sampler=self.batches, collate_fn=dataset.collate
        )
        super().__init__(runner, loader)
        self.max_iters = max_iters or math.ceil((max_epochs or 0) * len(self.batches))
        if self.max_iters < 1:
            raise FewShotError("train_cfg needs max_iters or max_epochs")
        self.val_interval = val_interval or self.max_iters
        self.iter = 0
        self.stop_training = False
        if batch_size % runner.world_size:
            weigh_gradients(runner.model, self.batches.share)
        if batch_size < runner.world_size:
            runner.logger.warning(f"A batch of {batch_size} leaves some processes without work")

    def run(self) -> nn.Module:
        runner = self.runner
        runner.call_hook("before_train")
        runner.call_hook("before_train_epoch")
        runner.model.train()
        self.batches.seed, self.batches.steps = runner.seed, range(self.iter, self.max_iters)
        for batch in self.dataloader:
            self.run_iter(batch)
            if runner.val_loop and (
                self.iter % self.val_interval == 0 or self.iter == self.max_iters
            ):
                runner.val_loop.run()
                runner.model.train()
            if self.stop_training:
                break
        runner.call_hook("after_train_epoch")
        runner.call_hook("after_train")
        return runner.model

    def run_iter(self, batch: Any) -> None:
        runner = self.runner
        seed_globals(STEP, runner.seed, self.iter, runner.rank)
        if torch.cuda.is_initialized():
            torch.cuda.manual_seed(torch.initial_seed())
        runner.call_hook("before_train_iter", batch_idx=self.iter, data_batch=batch)
        outputs = runner.model.train_step(batch, optim_wrapper=runner.optim_wrapper)
        if not torch.isfinite(outputs["loss"]):
            raise runner.diverged(f"The loss is {outputs['loss'].item()}", self.iter + 1)
        runner.call_hook("after_train_iter", batch_idx=self.iter, data_batch=batch, outputs=outputs)
        self.iter += 1
