"""Validation and testing over a fixed list of episodes, encoding each image about once."""

from collections.abc import Sequence
from typing import Any

from mmengine.dist import is_main_process
from torch.utils.data import Dataset

from mmfewshot_ext.datasets import EpisodeDataset
from mmfewshot_ext.datasets.episode_file import check_episodes_output, write_episodes
from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.evaluation import EpisodeMetric
from mmfewshot_ext.models.base import Entry
from mmfewshot_ext.registry import DATASETS, LOOPS
from mmfewshot_ext.structures import Episode, Item, LoadedEpisode

from .any_runner import resolved_config
from .cache import PlannedCache
from .loaders import make_loader
from .scoring_loop import ScoringLoop

Key = tuple[Item, bool]  # an image of a class, and whether it serves as a support


class FirstUses(Dataset):
    """For each step of a plan, its number and the loaded images that no earlier step has used."""

    def __init__(self, source: EpisodeDataset):
        self.source = source
        self.metainfo = source.metainfo
        self.fresh: list[list[Key]] = []

    def follow(self, plan: Sequence[Sequence[Key]]) -> None:
        seen: set[Key] = set()
        for keys in plan:
            self.fresh.append([key for key in keys if key not in seen])
            seen.update(keys)

    def __len__(self) -> int:
        return len(self.fresh)

    def __getitem__(self, step: int) -> tuple[int, dict[Key, dict[str, Any]]]:
        return step, {key: self.source.load(*key) for key in self.fresh[step]}


@LOOPS.register_module()
class EpisodeTestLoop(ScoringLoop):
    """Scores each episode by itself. ``batch_size`` episodes are loaded and logged together.

    Episodes run in the order of their class and query, and each process takes one stretch of
    that order, so few images are wanted by two. The cache lives for one run.

    Args:
        fp16: Run under autocast: float16 on a GPU, bfloat16 on the CPU.
    """

    def __init__(self, runner: Any, dataloader: dict, evaluator: Any, fp16: bool = False):
        cfg = resolved_config(runner)
        dataloader = cfg[f"{self.stage}_dataloader"]
        self.dataset = DATASETS.build(dataloader["dataset"])
        images = FirstUses(self.dataset)
        options = dict(
            batch_size=dataloader.get("batch_size", 1), collate_fn=list, pin_memory=False
        )
        super().__init__(runner, make_loader(dataloader, images, **options), fp16)

        self.episodes: list[Episode] = self.dataset.test_episodes()
        self.num_samples = sum(len(episode.queries) for episode in self.episodes)
        order = sorted(range(len(self.episodes)), key=lambda index: self.episodes[index].queries)
        start, stop = (len(order) * (runner.rank + i) // runner.world_size for i in (0, 1))
        self.numbers = order[start:stop]
        self.roles = [self._roles(number) for number in self.numbers]
        self.plan = [[key for keys in roles for key in keys] for roles in self.roles]
        images.follow(self.plan)
        self.cache_bytes = cfg.get("cache_gb", 4) * 2**30 if self.model.cacheable else 0
        self.episodes_out = cfg.get("save_episodes") if self.stage == "test" else None
        if self.episodes_out:
            check_episodes_output(self.episodes_out)

    def _roles(self, number: int) -> tuple[list[Key], list[Key], list[Key]]:
        """An episode's supports and queries, and the wrong supports if a metric wants them."""
        episode, apart = self.episodes[number], not self.model.symmetric
        control = any(getattr(metric, "needs_control", False) for metric in self.evaluator.metrics)
        wrong = self.dataset.wrong_supports(episode, number) if control else ()
        return (
            [(item, apart) for item in episode.supports],
            [(item, False) for item in episode.queries],
            [(item, apart) for item in wrong],
        )

    def run(self) -> dict[str, Any]:
        for metric in self.evaluator.metrics:
            if self.runner.world_size > 1 and not isinstance(metric, EpisodeMetric):
                raise FewShotError(
                    f"{self.stage}_evaluator has {type(metric).__name__}, which can score "
                    "episodes only in one process"
                )
        self.cache: PlannedCache[Key, Entry] = PlannedCache(self.plan, self.cache_bytes)
        metrics = super().run()
        if self.episodes_out and is_main_process():
            write_episodes(self.episodes_out, self.episodes)
        return metrics

    def predict(self, batch: Any) -> tuple[list[LoadedEpisode], list[Any]]:
        episodes, samples = [], []
        for step, loaded in batch:
            number = self.numbers[step]
            episode = self.episodes[number]
            supports, queries, wrong = self._entries(self.roles[step], loaded)
            own = self.model.predict_episode(episode, supports, queries)
            control = self.model.predict_episode(episode, wrong, queries)[0] if wrong else None
            images = [[entry.loaded for entry in role] for role in (supports, queries)]
            self.dataset.add_truth(episode, images[1], own)
            episodes.append(LoadedEpisode(number, episode, images[0], images[1], control))
            samples += own
        return episodes, samples

    def _entries(
        self, roles: Sequence[list[Key]], loaded: dict[Key, dict[str, Any]]
    ) -> list[list[Entry]]:
        """The encoded images of each role, from the cache where it has them."""
        keys = dict.fromkeys(key for role in roles for key in role)
        held = {key: hit for key in keys if (hit := self.cache.take(key))}
        for role, as_support in zip(roles, (True, False, True), strict=True):
            misses = [key for key in dict.fromkeys(role) if key not in held]
            items = [loaded.get(key) or self.dataset.load(*key) for key in misses]
            encodings = self.model.encode_loaded(items, as_support) if items else []
            for key, item, encoded in zip(misses, items, encodings, strict=True):
                # A copy lets go of the batch, so that the size counted is the size kept.
                encoded = {name: value.clone() for name, value in encoded.items()}
                size = sum(getattr(v, "nbytes", 0) for v in (*item.values(), *encoded.values()))
                held[key] = Entry(item, encoded), size
        for key, (entry, size) in held.items():
            self.cache.put(key, entry, size)
        return [[held[key][0] for key in role] for role in roles]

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
