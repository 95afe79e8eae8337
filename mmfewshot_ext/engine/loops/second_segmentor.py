"""Another trained segmentor, whose masks are drawn beside those of the one under test."""

import copy
from pathlib import Path
from typing import Any

import torch
from mmengine.registry import DefaultScope
from mmseg.structures import SegDataSample

from mmfewshot_ext.datasets import SegEpisodeDataset
from mmfewshot_ext.datasets.pipeline import Pipeline
from mmfewshot_ext.datasets.randomness import keeping_random_state
from mmfewshot_ext.engine.checkpoints.weights import load_for_inference, seen_classes
from mmfewshot_ext.engine.config.catalog import load_config
from mmfewshot_ext.engine.config.checked_config import checked_config
from mmfewshot_ext.engine.config.settings import is_kind, model_config
from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.models.base import Entry
from mmfewshot_ext.models.segmentors import FewShotSegmentor
from mmfewshot_ext.registry import MODELS, SCOPE
from mmfewshot_ext.structures import Episode, Item


class SecondSegmentor:
    """Segments the episodes of a test as it would in a test of its own.

    Args:
        config: Its config's file or name. Only the model and the test pipeline are used.
        checkpoint: Its weights, as a file or a work folder.
        loop: The test, whose episodes and device it shares.

    Attributes:
        name: The config's name.
    """

    def __init__(self, config: str, checkpoint: str, loop: Any):
        if not isinstance(loop.dataset, SegEpisodeDataset):
            raise FewShotError("--beside draws masks, so it needs a test of few-shot segmentation")
        cfg = load_config(config)
        checked_config(cfg)
        self.name = Path(cfg.filename).stem
        if not is_kind(cfg.model, MODELS, FewShotSegmentor) or not cfg.get("test_dataloader"):
            raise FewShotError(f"--beside {config}: this config tests no few-shot segmentor")

        with keeping_random_state(), DefaultScope.overwrite_default_scope(SCOPE):
            self.model = MODELS.build(model_config(cfg))
            weights = load_for_inference(self.model, cfg, checkpoint)
        if weights:  # this refuses those of another fold
            seen_classes(weights, loop.dataset.reader.name, loop.dataset.class_names.values())
        self.model.to(loop.model.data_preprocessor.device)

        steps = cfg.test_dataloader.dataset.get("pipeline", [])
        self.dataset = copy.copy(loop.dataset)
        self.dataset.pipeline = Pipeline(steps, "mmseg", testing=True)

    @torch.no_grad()
    def predict(self, episode: Episode) -> SegDataSample:
        supports = [self._entry(item, as_support=True) for item in episode.supports]
        queries = [self._entry(item, as_support=False) for item in episode.queries]
        return self.model.predict_episode(episode, supports, queries)[0]

    def _entry(self, item: Item, as_support: bool) -> Entry:
        loaded = self.dataset.load(item, as_support)
        (encoded,) = self.model.encode_loaded([loaded], as_support)
        return Entry(loaded, encoded)
