"""What the episode datasets of both tasks share."""

import functools
import logging
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from mmengine.logging import print_log
from torch.utils.data import Dataset, default_collate

from mmfewshot_ext.errors import FewShotError, some_of
from mmfewshot_ext.registry import DATASETS
from mmfewshot_ext.structures import Episode, Item, Provenance

from .episode_file import read_episodes
from .pipeline import Pipeline
from .randomness import AUGMENTATION, seeded
from .readers import Reader
from .sampler import EpisodeSampler


class EpisodeDataset(Dataset, ABC):
    """An endless stream of training episodes, or a fixed list of test episodes.

    ``dataset[seed, index]`` is a training episode, and ``len(dataset)`` is the size of an
    epoch. Tests call :meth:`test_episodes` and :meth:`load`.

    Args:
        reader: The dataset on disk, or its config.
        split: ``"train"``, ``"val"`` or ``"test"``.
        pipeline: Transforms for each image.
        num_shots: Supports for each class.
        num_episodes: Test episodes for each seed.
        num_seeds: The test seeds are 0, 1, ...
        skip_rare_classes: Leave out classes with too few images, instead of stopping.
        episode_file: Test these stored episodes instead.
        store_gb: Memory for decoded training images, which a process shares with its workers.
    """

    toolbox: ClassVar[str]  # whose transforms a pipeline's names mean

    def __init__(
        self,
        reader: Reader | dict,
        split: str,
        pipeline: Sequence[dict] = (),
        num_shots: int = 1,
        num_episodes: int = 1000,
        num_seeds: int = 1,
        skip_rare_classes: bool = False,
        episode_file: str | None = None,
        store_gb: float = 4.0,
    ):
        self.reader = DATASETS.build(reader) if isinstance(reader, dict) else reader
        self.split = split
        self.pipeline = Pipeline(pipeline, self.toolbox, testing=split != "train")
        self.num_shots = num_shots
        self.num_episodes = num_episodes
        self.num_seeds = num_seeds
        self.episode_file = episode_file
        self.store_bytes = int(store_gb * 2**30) if split == "train" else 0
        self.class_names, members = self.index()
        if not members:
            raise FewShotError(f"{self.reader} has no classes for the {split} split")
        self.skipped_classes: list[str] = []
        if not episode_file:
            members = self._without_rare(members, skip_rare_classes)
        self._class_indices = {class_id: i for i, class_id in enumerate(self.class_names)}
        self.sampler = EpisodeSampler(members, num_shots)

    @abstractmethod
    def index(self) -> tuple[Mapping[int, str], Mapping[int, Sequence[str]]]:
        """The names and the images of this split's classes, by class id."""

    @property
    @abstractmethod
    def images_needed(self) -> int:
        """How many images of one class an episode takes."""

    @abstractmethod
    def episode(self, seed: int, index: int) -> Episode: ...

    @abstractmethod
    def load(self, item: Item, as_support: bool) -> dict[str, Any]:
        """One image through the pipeline: at least ``img``, H x W x C BGR ``uint8``."""

    @abstractmethod
    def load_episode(self, episode: Episode) -> dict[str, Any]:
        """The arrays of a training episode."""

    @abstractmethod
    def stored_problem(self, episode: Episode) -> str | None:
        """Why a stored episode of this split's classes cannot be tested, if it cannot."""

    @abstractmethod
    def protocol(self) -> dict[str, Any]:
        """The task's own settings that must be stated with its scores."""

    @abstractmethod
    def add_truth(self, episode: Episode, queries: Sequence[dict], samples: Sequence[Any]) -> None:
        """Give each query's data sample its ground truth, under OpenMMLab's usual name."""

    @abstractmethod
    def content(self) -> str:
        """A digest of this split's images and labels, which stays when their folder is moved."""

    def collate(self, episodes: Sequence[dict[str, Any]]) -> dict[str, Any]:
        """A batch of training episodes."""
        return default_collate(list(episodes))

    def count_targets(self, batch: dict[str, Any]) -> int:
        """How many queries, or pixels of queries, the loss of a batch is a mean over."""
        return batch["query_labels"].numel()

    def training_rules(self) -> dict[str, Any]:
        """The settings of training that must be stated with a model's scores."""
        return {}

    def __len__(self) -> int:
        return len(self.sampler.places)

    def __getitem__(self, key: tuple[int, int]) -> dict[str, Any]:
        episode = self.episode(*key)
        indices = [self._class_indices[class_id] for class_id in episode.class_ids]
        with seeded(AUGMENTATION, *key):
            return dict(self.load_episode(episode), class_indices=np.array(indices))

    @property
    def metainfo(self) -> dict[str, Any]:
        return {"class_names": dict(self.class_names)}

    @functools.cached_property
    def provenance(self) -> Provenance:
        """What a model trained on this split has seen."""
        names = list(self.class_names.values())
        details: dict[str, Any] = {"trained_images": len(self), "trained_data": self.content()}
        details |= self.training_rules()
        return Provenance(self.reader.name, self.reader.fold, names, self.num_shots, details)

    def test_episodes(self) -> list[Episode]:
        if not self.episode_file:
            seeds, indices = range(self.num_seeds), range(self.num_episodes)
            return [self.episode(seed, index) for seed in seeds for index in indices]
        episodes = read_episodes(self.episode_file)
        for number, episode in enumerate(episodes):
            foreign = sorted(set(episode.class_ids) - set(self.class_names))
            if foreign:
                problem = f"class {foreign[0]} is not a {self.split} class of {self.reader}"
            elif set(episode.supports) & set(episode.queries):
                problem = "a query is one of its own supports"
            else:
                problem = self.stored_problem(episode) or ""
            if problem:
                raise FewShotError(f"{self.episode_file}, episode {number}: {problem}")
        return episodes

    def _without_rare(
        self, members: Mapping[int, Sequence[str]], skip: bool
    ) -> Mapping[int, Sequence[str]]:
        rare = [c for c, images in members.items() if len(images) < self.images_needed]
        if not rare:
            return members
        counts = some_of(f"{self.class_names[c]} has {len(members[c])}" for c in rare)
        problem = (
            f"Too few {self.split} images in {self.reader.data_root}: an episode needs "
            f"{self.images_needed} of a class, but {counts}"
        )
        if len(rare) == len(members):
            raise FewShotError(problem)
        if not skip:
            raise FewShotError(f"{problem}. Set skip_rare_classes=True to leave them out")
        print_log(f"{problem}. These classes are left out", "current", logging.WARNING)
        self.skipped_classes = [self.class_names[c] for c in rare]
        return {c: images for c, images in members.items() if c not in rare}
