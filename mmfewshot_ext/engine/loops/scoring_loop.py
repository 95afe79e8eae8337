"""What the loops of validation and testing share."""

from abc import abstractmethod
from typing import Any

import torch
from mmengine.runner import BaseLoop
from torch.utils.data import DataLoader

from mmfewshot_ext.engine.parallel import bare_model


class ScoringLoop(BaseLoop):
    """Calls the hooks and the evaluator around :meth:`predict`.

    Attributes:
        num_samples: How many data samples all the processes make together.
    """

    stage = "test"
    num_samples: int

    def __init__(self, runner: Any, loader: DataLoader, fp16: bool):
        super().__init__(runner, loader)
        self.model = bare_model(runner)
        self.model.eval()  # already, for the copy that mmengine's EMA hook is about to make
        self.evaluator = runner.build_evaluator(runner.cfg[f"{self.stage}_evaluator"])
        metainfo = getattr(loader.dataset, "metainfo", None)
        self.evaluator.dataset_meta = runner.visualizer.dataset_meta = metainfo
        self.fp16 = fp16

    @abstractmethod
    def predict(self, batch: Any) -> tuple[Any, list[Any]]:
        """The batch as hooks and metrics get it, and a data sample for each of its images."""

    def run(self) -> dict[str, Any]:
        runner, stage = self.runner, self.stage
        runner.call_hook(f"before_{stage}")
        runner.call_hook(f"before_{stage}_epoch")
        runner.model.eval()
        # mmengine's own `autocast` goes by the machine's best device, not by the model's.
        device = "cuda" if self.model.data_preprocessor.device.type == "cuda" else "cpu"
        for index, loaded in enumerate(self.dataloader):
            runner.call_hook(f"before_{stage}_iter", batch_idx=index, data_batch=loaded)
            with torch.no_grad(), torch.autocast(device, enabled=self.fp16):
                batch, samples = self.predict(loaded)
            self.evaluator.process(samples, batch)
            runner.call_hook(
                f"after_{stage}_iter", batch_idx=index, data_batch=batch, outputs=samples
            )
        metrics = self.evaluator.evaluate(self.num_samples)
        runner.call_hook(f"after_{stage}_epoch", metrics=metrics)
        runner.call_hook(f"after_{stage}")
        return metrics
