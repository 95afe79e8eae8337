"""Validation and testing of stage 1, which scores images as mmseg does, not episodes."""

from typing import Any

from mmengine.dataset import DefaultSampler

from mmfewshot_ext.registry import DATASETS, LOOPS

from .any_runner import resolved_config
from .loaders import make_loader
from .scoring_loop import ScoringLoop


@LOOPS.register_module()
class ImageTestLoop(ScoringLoop):
    """Does what mmengine's ``TestLoop`` does, on a dataset that has a ``reader``.

    Args:
        fp16: Run under autocast: float16 on a GPU, bfloat16 on the CPU.
    """

    def __init__(self, runner: Any, dataloader: dict, evaluator: Any, fp16: bool = False):
        dataloader = resolved_config(runner)[f"{self.stage}_dataloader"]
        self.dataset = DATASETS.build(dataloader["dataset"])
        loader = make_loader(
            dataloader,
            self.dataset,
            batch_size=dataloader.get("batch_size", 1),
            sampler=DefaultSampler(self.dataset, shuffle=False, seed=0),
            collate_fn=self.dataset.collate,
        )
        super().__init__(runner, loader, fp16)
        self.num_samples = len(self.dataset)

    def predict(self, batch: Any) -> tuple[Any, list[Any]]:
        return batch, self.runner.model.test_step(batch)


@LOOPS.register_module()
class ImageValLoop(ImageTestLoop):
    """The same loop, during training."""

    stage = "val"
