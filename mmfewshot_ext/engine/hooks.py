"""Hooks for checkpoints, BatchNorm and pictures."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from mmengine import hooks
from mmengine.dist import is_main_process
from torch.nn.modules.batchnorm import _BatchNorm

from mmfewshot_ext.io.files import PARTIAL_SUFFIX, write_text
from mmfewshot_ext.registry import HOOKS
from mmfewshot_ext.visualization import episodes as pictures
from mmfewshot_ext.visualization.drawing import write_picture

from .checkpoint import POINTER


@HOOKS.register_module()
class CheckpointHook(hooks.CheckpointHook):
    """mmengine's hook, but an old checkpoint goes only once the new one is whole."""

    def before_train(self, runner: Any) -> None:
        super().before_train(runner)
        if is_main_process():
            for leftover in Path(self.out_dir).glob(f".*{PARTIAL_SUFFIX}"):
                leftover.unlink(missing_ok=True)

    def _save_checkpoint_with_step(self, runner: Any, step: int, meta: dict) -> None:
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


@HOOKS.register_module()
class FreezeNormHook(hooks.Hook):
    """Ends training on BatchNorm's running statistics, which are what testing uses.

    An episode's batch holds few classes, so a network can learn to lean on its statistics.

    Args:
        begin: The share of the schedule after which the statistics are fixed.
    """

    def __init__(self, begin: float = 0.8):
        self.begin = begin

    def before_train_iter(self, runner: Any, batch_idx: int, data_batch: Any = None) -> None:
        if runner.iter >= self.begin * runner.max_iters:
            for module in runner.model.modules():
                if isinstance(module, _BatchNorm):
                    module.eval()


@HOOKS.register_module()
class EpisodeVisualizationHook(hooks.Hook):
    """Draws the first episodes of validation, for the visualizer's backends, and of testing.

    Args:
        val_count: Pictures at each validation.
        test_count: Pictures in a test, if ``out_dir`` or ``show`` is set.
        out_dir: Where a test's pictures go.
        show: Show them in a window.
        wait_time: For so many seconds each; 0 waits for a key.
        details: Add the prior, the base map and psi to a segmentation.
    """

    def __init__(
        self,
        val_count: int = 4,
        test_count: int = 100,
        out_dir: str | None = None,
        show: bool = False,
        wait_time: float = 2,
        details: bool = False,
    ):
        self.val_count = val_count
        self.test_count = test_count if out_dir or show else 0
        self.out_dir = out_dir
        self.show = show
        self.wait_time = wait_time
        self.details = details

    def after_val_iter(
        self, runner: Any, batch_idx: int, data_batch: Any, outputs: Sequence
    ) -> None:
        # The backends belong to the main process, which draws from its own stretch of episodes.
        stride = max(len(runner.val_dataloader) // max(self.val_count, 1), 1)
        number, rest = divmod(batch_idx, stride)
        if is_main_process() and rest == 0 and number < self.val_count:
            picture = self._draw(runner, runner.val_dataloader, data_batch, outputs[0])
            runner.visualizer.add_image(f"val_{number}", picture[..., ::-1].copy(), runner.iter)

    def after_test_iter(
        self, runner: Any, batch_idx: int, data_batch: Any, outputs: Sequence
    ) -> None:
        sample = outputs[0]
        episodic = isinstance(sample, dict)
        index = sample["index"] if episodic else batch_idx * runner.world_size + runner.rank
        if index >= self.test_count:
            return
        picture = self._draw(runner, runner.test_dataloader, data_batch, sample)
        if self.out_dir:
            write_picture(Path(self.out_dir, f"{index:04}.png"), picture)
        if self.show:
            runner.visualizer.show(picture[..., ::-1], f"Episode {index}", self.wait_time)

    def _draw(self, runner: Any, loader: Any, batch: Any, sample: Any) -> np.ndarray:
        if not isinstance(sample, dict):  # stage 1
            image = batch["inputs"][0].permute(1, 2, 0).numpy()
            _, right, _, bottom = sample.img_padding_size
            maps = {"truth": sample.gt_sem_seg, "prediction": sample.pred_sem_seg}
            labels = {name: pixels.data[0].cpu().numpy() for name, pixels in maps.items()}
            return pictures.draw_label_maps(image[: -bottom or None, : -right or None], labels)
        names = loader.dataset.metainfo["class_names"]
        if "mask" in sample:
            return pictures.draw_segmentation(sample, names, self.details)
        return pictures.draw_classification(sample, names, runner.bare_model)
