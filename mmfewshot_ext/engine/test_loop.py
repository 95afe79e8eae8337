"""Validation and testing over a fixed list of episodes, encoding each image about once."""

from collections.abc import Sequence
from typing import Any

import torch
from mmengine.dist import is_main_process
from mmengine.runner import BaseLoop, autocast
from torch.utils.data import Dataset

from mmfewshot_ext.datasets import EpisodeDataset
from mmfewshot_ext.datasets.episode_file import write_episodes
from mmfewshot_ext.models.base import Entry, FewShotModel
from mmfewshot_ext.registry import LOOPS
from mmfewshot_ext.structures import Episode, Item

from .cache import PlannedCache
from .loaders import make_loader
from .settings import build_dataset

Key = tuple[Item, bool]  # an image of a class, and whether it serves as a support


class FirstUses(Dataset):
    """For each step of a plan, the loaded images that no earlier step has used."""

    def __init__(self, source: EpisodeDataset, plan: Sequence[Sequence[Key]]):
        self.source = source
        self.metainfo = source.metainfo
        seen: set[Key] = set()
        self.fresh = []
        for keys in plan:
            self.fresh.append([key for key in keys if key not in seen])
            seen.update(keys)

    def __len__(self) -> int:
        return len(self.fresh)

    def __getitem__(self, step: int) -> dict[Key, dict[str, Any]]:
        return {key: self.source.load(*key) for key in self.fresh[step]}


@LOOPS.register_module()
class EpisodeTestLoop(BaseLoop):
    """Scores one episode at a time, so ``batch_size`` has no effect.

    Episodes run in the order of their class and query, and each process takes one stretch of
    that order, so few images are wanted by two. The cache lives for one run.

    Args:
        fp16: Run under autocast: float16 on a GPU, bfloat16 on the CPU.
    """

    stage = "test"

    def __init__(self, runner: Any, dataloader: dict, evaluator: Any, fp16: bool = False):
        self.model: FewShotModel = runner.bare_model
        self.dataset = build_dataset(runner.cfg, dataloader["dataset"], self.stage == "test")
        self.episodes: list[Episode] = self.dataset.test_episodes()
        order = sorted(range(len(self.episodes)), key=lambda index: self.episodes[index].queries)
        start, stop = (len(order) * (runner.rank + i) // runner.world_size for i in (0, 1))
        self.indices = order[start:stop]
        self.plan = [self._keys(self.episodes[index]) for index in self.indices]
        images = FirstUses(self.dataset, self.plan)
        loader = make_loader(dataloader, images, batch_size=None, collate_fn=dict, pin_memory=False)
        super().__init__(runner, loader)
        self.evaluator = runner.build_evaluator(evaluator)
        self.evaluator.dataset_meta = self.dataset.metainfo
        self.fp16 = fp16
        self.cache_bytes = runner.cfg.get("cache_gb", 4) * 2**30 if self.model.cacheable else 0

    def _keys(self, episode: Episode) -> list[Key]:
        apart = not self.model.symmetric
        return [(item, apart) for item in episode.supports] + [(i, False) for i in episode.queries]

    def run(self) -> dict[str, Any]:
        runner, stage = self.runner, self.stage
        runner.call_hook(f"before_{stage}")
        runner.call_hook(f"before_{stage}_epoch")
        runner.model.eval()
        cache: PlannedCache[Key, Entry] = PlannedCache(self.plan, self.cache_bytes)
        for step, loaded in enumerate(self.dataloader):
            runner.call_hook(f"before_{stage}_iter", batch_idx=step, data_batch=loaded)
            with torch.no_grad(), autocast(enabled=self.fp16):
                sample = self._predict(step, loaded, cache)
            self.evaluator.process([sample])
            runner.call_hook(
                f"after_{stage}_iter", batch_idx=step, data_batch=loaded, outputs=[sample]
            )
        metrics = self.evaluator.evaluate(len(self.episodes))
        if stage == "test" and runner.cfg.get("save_episodes") and is_main_process():
            write_episodes(runner.cfg.save_episodes, self.episodes)
        runner.call_hook(f"after_{stage}_epoch", metrics=metrics)
        runner.call_hook(f"after_{stage}")
        return metrics

    def _predict(
        self, step: int, loaded: dict[Key, dict[str, Any]], cache: PlannedCache[Key, Entry]
    ) -> dict[str, Any]:
        index, keys = self.indices[step], self.plan[step]
        episode = self.episodes[index]
        roles = keys[: len(episode.supports)], keys[len(episode.supports) :]
        held = {key: hit for key in dict.fromkeys(keys) if (hit := cache.take(key))}
        for role, as_support in zip(roles, (True, False), strict=True):
            misses = [key for key in dict.fromkeys(role) if key not in held]
            items = [loaded.get(key) or self.dataset.load(*key) for key in misses]
            encodings = self.model.encode_loaded(items, as_support) if items else []
            for key, item, encoded in zip(misses, items, encodings, strict=True):
                # A copy lets go of the batch, so that the size counted is the size kept.
                encoded = {name: value.clone() for name, value in encoded.items()}
                size = sum(getattr(v, "nbytes", 0) for v in (*item.values(), *encoded.values()))
                held[key] = Entry(item, encoded), size
        for key, (entry, size) in held.items():
            cache.put(key, entry, size)
        supports, queries = ([held[key][0] for key in role] for role in roles)
        return dict(
            self.model.predict_episode(episode, supports, queries),
            episode=episode,
            index=index,
            supports=[entry.loaded for entry in supports],
            queries=[entry.loaded for entry in queries],
        )

    def protocol(self) -> dict[str, Any]:
        """Everything that must be stated with the scores."""

        def count(values: set[int]) -> int | str:
            return min(values) if len(values) == 1 else f"{min(values)}-{max(values)}"

        ways = [(episode, len(episode.class_ids)) for episode in self.episodes]
        num_seeds = len({episode.seed for episode in self.episodes})
        return {
            "num_ways": count({n for _, n in ways}),
            "num_shots": count({len(episode.supports) // n for episode, n in ways}),
            "num_queries": count({len(episode.queries) // n for episode, n in ways}),
            "num_episodes": len(self.episodes) // num_seeds,
            "num_seeds": num_seeds,
            "episode_file": self.dataset.episode_file,
            **self.dataset.protocol(),
            "skipped_classes": ", ".join(self.dataset.skipped_classes) or None,
            **self.model.protocol(),
            "amp": self.fp16,
        }


@LOOPS.register_module()
class EpisodeValLoop(EpisodeTestLoop):
    """The same loop, during training."""

    stage = "val"
