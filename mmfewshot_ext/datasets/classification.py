"""Classification episodes: some classes, with supports and queries of each."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from mmfewshot_ext.errors import FewShotError, some_of
from mmfewshot_ext.registry import DATASETS
from mmfewshot_ext.structures import Episode, Item, stack_images

from .content import content_digest
from .episodes import EpisodeDataset
from .image_store import ImageStore
from .pipeline import Pipeline
from .readers import ClsReader


def _decode(reader: ClsReader, pipeline: Pipeline, image: str) -> np.ndarray:
    return pipeline({"img": reader.image(image)})["img"]


@DATASETS.register_module()
class ClsEpisodeDataset(EpisodeDataset):
    """``pipeline`` brings images to one size. Training keeps what its first steps make of each
    image, as far as they resize or crop it with nothing random.

    Args:
        num_ways: Classes in an episode.
        num_queries: Queries of each class. By default 15 in testing.
        train_ways: Classes in a training episode, if not ``num_ways``.
        train_queries: The default ``num_queries`` in training, with one shot and with more.
        augmentation: Random transforms, which follow the pipeline in training.
        **options: See :class:`EpisodeDataset`.
    """

    reader: ClsReader
    toolbox = "mmpretrain"

    def __init__(
        self,
        num_ways: int = 5,
        num_queries: int | None = None,
        train_ways: int | None = None,
        train_queries: Sequence[int] = (15, 10),
        augmentation: Sequence[dict] = (),
        **options: Any,
    ):
        training = options["split"] == "train"
        default_queries = train_queries[options.get("num_shots", 1) > 1] if training else 15
        self.num_ways = (training and train_ways) or num_ways
        self.num_queries = num_queries or default_queries
        if augmentation and not training:
            raise FewShotError(f"augmentation is for training, not the {options['split']} dataset")
        super().__init__(**options)
        self.augmentation = Pipeline(augmentation, self.toolbox)
        if training:
            self.augmentation.steps[:0] = self.pipeline.take_random_steps()
        members = self.sampler.members
        if len(members) < self.num_ways and not self.episode_file:
            raise FewShotError(
                f"{self.num_ways} ways need as many {self.split} classes, but "
                f"{self.reader.data_root} has {len(members)}: "
                f"{some_of(self.class_names[class_id] for class_id in members)}"
            )
        images = [image for class_images in members.values() for image in class_images]
        decode = functools.partial(_decode, self.reader, self.pipeline)
        self.store = ImageStore(images, decode, self.store_bytes)

    def index(self) -> tuple[Mapping[int, str], Mapping[int, Sequence[str]]]:
        members = self.reader.members(self.split)
        names = dict(enumerate(sorted(members)))
        return names, {class_id: members[name] for class_id, name in names.items()}

    @property
    def images_needed(self) -> int:
        return self.num_shots + self.num_queries

    def episode(self, seed: int, index: int) -> Episode:
        return self.sampler.by_classes(seed, index, self.num_ways, self.num_queries)

    def load(self, item: Item, as_support: bool) -> dict[str, Any]:
        return {"img": self.store[item.image]}

    def load_episode(self, episode: Episode) -> dict[str, Any]:
        arrays = {}
        for role, items in (("support", episode.supports), ("query", episode.queries)):
            images = [self.augmentation({"img": self.store[i.image]})["img"] for i in items]
            arrays[f"{role}_images"] = stack_images(images)
            arrays[f"{role}_labels"] = np.array(episode.labels(items))
        return arrays

    def add_truth(self, episode: Episode, queries: Sequence[dict], samples: Sequence[Any]) -> None:
        labels = torch.tensor(episode.labels(episode.queries))[:, None]
        for sample, label in zip(samples, labels.unbind(), strict=True):
            sample.gt_label = label

    def content(self) -> str:
        members = {self.class_names[c]: images for c, images in self.sampler.members.items()}
        images = [image for each in members.values() for image in each]
        return content_digest(self.reader, images, members)

    def training_rules(self) -> dict[str, Any]:
        return {"trained_ways": self.num_ways, "trained_queries": self.num_queries}

    def stored_problem(self, episode: Episode) -> str | None:
        if len(episode.class_ids) < 2:
            return "it has only one class"
        for class_id, image in episode.supports + episode.queries:
            if image not in self.sampler.members[class_id]:
                return f"{image} is not an image of class {class_id}, {self.class_names[class_id]}"
        return None

    def protocol(self) -> dict[str, Any]:
        return {"num_classes": len(self.sampler.members), "hold_out": self.reader.hold_out}
