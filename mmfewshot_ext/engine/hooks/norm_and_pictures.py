"""Hooks for BatchNorm and pictures."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from mmengine import hooks
from mmengine.dist import is_main_process
from torch.nn.modules.batchnorm import _BatchNorm

from mmfewshot_ext.engine.loops.second_segmentor import SecondSegmentor
from mmfewshot_ext.engine.loops.test_loop import EpisodeTestLoop
from mmfewshot_ext.engine.parallel import share_statistics
from mmfewshot_ext.registry import HOOKS
from mmfewshot_ext.structures import LoadedEpisode, with_samples
from mmfewshot_ext.visualization import episodes as pictures
from mmfewshot_ext.visualization.drawing import write_picture


@HOOKS.register_module()
class FreezeNormHook(hooks.Hook):
    """Ends training on BatchNorm's running statistics, which are what testing uses.

    An episode's batch holds few classes, so a network can learn to lean on its statistics.

    Args:
        begin: The share of the schedule after which the statistics are fixed.
    """

    def __init__(self, begin: float = 0.8):
        self.begin = begin
        self._frozen = False

    def before_train_iter(self, runner: Any, batch_idx: int, data_batch: Any = None) -> None:
        if runner.iter >= self.begin * runner.max_iters:
            if not self._frozen:
                share_statistics(runner.model)
                self._frozen = True
            for module in runner.model.modules():
                if isinstance(module, _BatchNorm):
                    module.eval()


@HOOKS.register_module()
class EpisodeVisualizationHook(hooks.Hook):
    """Draws the first episodes of validation, for the visualizer's backends, and of testing.

    Args:
        val_count: Pictures at each validation.
        test_count: Pictures in a test, if ``out_dir``, ``show`` or ``draw`` is set.
        out_dir: Where a test's pictures go.
        show: Show them in a window.
        wait_time: For so many seconds each; 0 waits for a key.
        details: Add the prior, the base map and psi to a segmentation.
        draw: Give a test's pictures to the visualizer's backends. mmseg's ``test.py`` sets this.
        enable: Draw at all. mmpretrain's ``test.py`` sets this and the next.
        interval: In a test, draw only every so many episodes.
        beside: The config and the checkpoint of a second segmentor. A test's pictures then show
            the masks of both, and no details.
    """

    def __init__(
        self,
        val_count: int = 4,
        test_count: int = 100,
        out_dir: str | None = None,
        show: bool = False,
        wait_time: float = 2,
        details: bool = False,
        draw: bool = False,
        enable: bool = True,
        interval: int = 1,
        beside: Sequence[str] | None = None,
    ):
        self.val_count = val_count * enable
        self.test_count = test_count * enable if out_dir or show or draw else 0
        self.out_dir = out_dir
        self.show = show
        self.wait_time = wait_time
        self.details = details
        self.draw = draw
        self.interval = interval
        self.beside = beside
        self._second: SecondSegmentor | None = None

    def before_test(self, runner: Any) -> None:
        if self.beside:
            config, checkpoint = self.beside
            self._second = SecondSegmentor(config, checkpoint, runner.test_loop)

    def after_test(self, runner: Any) -> None:
        self._second = None

    def after_val_iter(
        self, runner: Any, batch_idx: int, data_batch: Any, outputs: Sequence
    ) -> None:
        # The backends belong to the main process, which draws from its own stretch of episodes.
        stride = max(len(runner.val_dataloader) // max(self.val_count, 1), 1)
        number, rest = divmod(batch_idx, stride)
        if is_main_process() and rest == 0 and number < self.val_count:
            _, draw = next(self._drawings(runner.val_loop, batch_idx, data_batch, outputs))
            runner.visualizer.add_image(f"val_{number}", draw()[..., ::-1].copy(), runner.iter)

    def after_test_iter(
        self, runner: Any, batch_idx: int, data_batch: Any, outputs: Sequence
    ) -> None:
        if not self.test_count:
            return
        for number, draw in self._drawings(runner.test_loop, batch_idx, data_batch, outputs):
            if number % self.interval or number >= self.test_count * self.interval:
                continue
            picture = draw()
            if self.out_dir:
                write_picture(Path(self.out_dir, f"{number:04}.png"), picture)
            if self.draw:
                runner.visualizer.add_image(f"test_{number:04}", picture[..., ::-1].copy())
            if self.show:
                runner.visualizer.show(picture[..., ::-1], f"Episode {number}", self.wait_time)

    def _drawings(
        self, loop: Any, batch_idx: int, batch: Any, samples: Sequence
    ) -> Iterator[tuple[int, Any]]:
        """The number of each episode or image of a step, and a function that draws it."""
        if isinstance(loop, EpisodeTestLoop):
            for loaded, own in with_samples(batch, samples):
                yield loaded.number, partial(self._draw_episode, loop, loaded, own)
            return
        first, runner = batch_idx * loop.dataloader.batch_size, loop.runner
        for place, (image, sample) in enumerate(zip(batch["inputs"], samples, strict=True), first):
            number = place * runner.world_size + runner.rank
            yield number, partial(pictures.draw_prediction, image, sample)

    def _draw_episode(self, loop: Any, loaded: LoadedEpisode, samples: Sequence) -> np.ndarray:
        names = loop.dataset.class_names
        if self._second is None:
            return pictures.draw_episode(loaded, samples, names, loop.model, self.details)
        predictions = [
            (self._second.name, self._second.predict(loaded.episode)),
            (Path(loop.runner.cfg.filename or "prediction").stem, samples[0]),
        ]
        return pictures.draw_comparison(loaded, predictions, names)
