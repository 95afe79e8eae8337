"""Segmentation episodes: a query, one of its classes, and other images of that class."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import numpy as np

from mmfewshot_ext.registry import DATASETS
from mmfewshot_ext.structures import Episode, Item

from .episodes import EpisodeDataset
from .image_store import ImageStore
from .readers import SegReader


def to_boxes(mask: np.ndarray) -> np.ndarray:
    """Replace each connected part of a mask by its bounding box."""
    _, _, boxes, _ = cv2.connectedComponentsWithStats((mask == 1).view(np.uint8))
    boxed = np.zeros_like(mask)
    for left, top, width, height, _ in boxes[1:]:
        boxed[top : top + height, left : left + width] = 1
    return boxed


def _decode(reader: SegReader, item: Item) -> np.ndarray:
    """An image with its mask for a fourth channel."""
    return cv2.merge(reader.read(item.image, item.class_id))


@DATASETS.register_module()
class SegEpisodeDataset(EpisodeDataset):
    """Training draws base classes; validation and testing draw novel ones.

    Args:
        min_pixels: An image serves a class if it has this many pixels of it.
        drop_novel_images: Train without the images that show a novel class.
        box_supports: Give the supports boxes in place of masks.
        with_base_labels: Also load a query's ``base_labels``, for generalized segmentation.
        images: The list of images, ``"train"`` or ``"val"``, if not the split's own. Testing
            on the ``"train"`` list is the way to tune without seeing the benchmark's images.
        **options: See :class:`EpisodeDataset`.
    """

    reader: SegReader

    def __init__(
        self,
        min_pixels: int = 2048,
        drop_novel_images: bool = True,
        box_supports: bool = False,
        with_base_labels: bool = False,
        images: str | None = None,
        **options: Any,
    ):
        self.min_pixels = min_pixels
        self.drop_novel_images = drop_novel_images
        self.box_supports = box_supports
        self.with_base_labels = with_base_labels
        self.images = images or ("train" if options["split"] == "train" else "val")
        super().__init__(**options)
        items = [Item(c, image) for c, images in self.sampler.members.items() for image in images]
        self.store = ImageStore(items, functools.partial(_decode, self.reader), self.store_bytes)

    def index(self) -> tuple[Mapping[int, str], Mapping[int, Sequence[str]]]:
        training = self.split == "train"
        self.areas = self.reader.areas(self.images)
        class_ids = self.reader.base_ids if training else self.reader.novel_ids
        banned = set(self.reader.novel_ids if training and self.drop_novel_images else ())
        members: dict[int, list[str]] = {class_id: [] for class_id in class_ids}
        for image, areas in self.areas.items():
            if banned.isdisjoint(areas):
                for class_id, area in areas.items():
                    if class_id in members and area >= self.min_pixels:
                        members[class_id].append(image)
        return dict(zip(class_ids, self.reader.names(class_ids), strict=True)), members

    @property
    def images_needed(self) -> int:
        return self.num_shots + 1

    def episode(self, seed: int, index: int) -> Episode:
        return self.sampler.by_query(seed, index)

    def load(self, item: Item, as_support: bool) -> dict[str, Any]:
        """A support has ``gt_seg_map`` at the input's size, a query ``truth`` at its own."""
        if as_support:
            return self._transformed(item, self.box_supports)
        image, truth = self.reader.read(item.image, item.class_id)
        loaded = self.pipeline({"img": image})
        if self.with_base_labels:
            loaded["base_labels"] = self.reader.base_labels(self.reader.labels(item.image))
        return dict(loaded, truth=truth)

    def _transformed(self, item: Item, boxes: bool) -> dict[str, Any]:
        pixels = self.store[item]
        image, mask = cv2.cvtColor(pixels, cv2.COLOR_BGRA2BGR), cv2.extractChannel(pixels, 3)
        mask = to_boxes(mask) if boxes else mask
        return self.pipeline({"img": image, "gt_seg_map": mask, "seg_fields": ["gt_seg_map"]})

    def load_episode(self, episode: Episode) -> dict[str, Any]:
        supports = [self._transformed(item, self.box_supports) for item in episode.supports]
        queries = [self._transformed(item, False) for item in episode.queries]
        return {
            "support_images": np.stack([shot["img"] for shot in supports]),
            "support_labels": np.stack([shot["gt_seg_map"] for shot in supports]),
            "query_images": np.stack([query["img"] for query in queries]),
            "query_labels": np.stack([query["gt_seg_map"] for query in queries]),
            "base_channels": self.reader.base_ids.index(episode.class_ids[0]) + 1,
        }

    def stored_problem(self, episode: Episode) -> str | None:
        if len(episode.queries) > 1:
            return "it is a classification episode"
        for item in episode.supports + episode.queries:
            if item.image not in self.areas:
                return f"{item.image} is not among the {self.images} images"
            if item in episode.supports and item.class_id not in self.areas[item.image]:
                return f"the support {item.image} does not show class {item.class_id}"
        return None

    @property
    def metainfo(self) -> dict[str, Any]:
        base_names = self.reader.names(self.reader.base_ids)
        return dict(super().metainfo, base_names=base_names)

    def training_rules(self) -> dict[str, Any]:
        return {"trained_min_pixels": self.min_pixels, "drop_novel_images": self.drop_novel_images}

    def protocol(self) -> dict[str, Any]:
        names = "images", "min_pixels", "box_supports"
        return {name: getattr(self, name) for name in names}
