"""Segmentation episodes: a query, one of its classes, and other images of that class."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import cv2
import numpy as np
import torch
from mmengine.structures import PixelData

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.registry import DATASETS
from mmfewshot_ext.structures import IGNORE, Episode, Item

from .content import content_digest
from .episodes import EpisodeDataset
from .image_store import ImageStore
from .pipeline import checked_views, pad_to_largest
from .randomness import ABSENCE, CONTROL, generator, one_of_views
from .readers import SegReader
from .sampler import EpisodeSampler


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
        min_grid_points: The class must also cover this many points of a grid with a point on
            every 32nd row and column. HSNet's lists for PASCAL-5i ask for 3.
        cycle: What the queries take turns through: ``"images"``, or as in HSNet's code
            ``"pairs"`` of an image and a class, or ``"classes"``.
        small_queries: If an image serves one class, let it be a query of any class that it
            shows, however little. PFENet's and BAM's code does this.
        score_at_input_size: Score a query at the size that the pipeline gives it, as HSNet's
            code does, and not at its own.
        absent_share: In this share of the training episodes, the query is an image that lacks
            the class. A model that marks whatever object it sees is then wrong.
        num_views: In training, augment each image in only this many ways. A frozen backbone
            then runs once for each view, and its maps are kept in ``train_cfg.maps_gb``.
        **options: See :class:`EpisodeDataset`.
    """

    reader: SegReader
    toolbox = "mmseg"

    def __init__(
        self,
        min_pixels: int = 2048,
        drop_novel_images: bool = True,
        box_supports: bool = False,
        with_base_labels: bool = False,
        images: str | None = None,
        min_grid_points: int = 0,
        cycle: str = "images",
        small_queries: bool = False,
        score_at_input_size: bool = False,
        absent_share: float = 0.0,
        num_views: int | None = None,
        **options: Any,
    ):
        if not 0 <= absent_share < 1 or (absent_share and options["split"] != "train"):
            raise FewShotError("absent_share is for training, and must be at least 0 and below 1")
        self.absent_share = absent_share
        self.num_views = checked_views(num_views, options["split"])
        self.min_pixels = min_pixels
        self.drop_novel_images = drop_novel_images
        self.box_supports = box_supports
        self.with_base_labels = with_base_labels
        self.images = images or ("train" if options["split"] == "train" else "val")
        self.min_grid_points = min_grid_points
        self.cycle = cycle
        self.small_queries = small_queries
        self.score_at_input_size = score_at_input_size
        if with_base_labels and score_at_input_size:
            raise FewShotError("with_base_labels cannot be combined with score_at_input_size")
        super().__init__(**options)
        members = self.sampler.members
        small: dict[int, list[str]] = {}
        for class_id in members if small_queries else ():
            showing = {image for image, areas in self.areas.items() if class_id in areas}
            small[class_id] = sorted(showing.difference(members[class_id]))
        self.sampler = EpisodeSampler(members, self.num_shots, cycle, small)
        items = [Item(c, i) for part in (members, small) for c in part for i in part[c]]
        self.store = ImageStore(items, functools.partial(_decode, self.reader), self.store_bytes)
        self.lacking: dict[int, list[str]] = {}
        if absent_share:
            images_in_use = [queries[0].image for queries in self.sampler.places]
            for class_id in members:
                self.lacking[class_id] = [i for i in images_in_use if class_id not in self.areas[i]]
            if not any(self.lacking.values()):
                raise FewShotError("absent_share has no effect: every image shows every class")

    def index(self) -> tuple[Mapping[int, str], Mapping[int, Sequence[str]]]:
        training = self.split == "train"
        self.areas = self.reader.areas(self.images)
        class_ids = self.reader.class_ids(self.split)
        unseen = *self.reader.novel_ids, *self.reader.val_ids
        banned = set(unseen if training and self.drop_novel_images else ())
        members: dict[int, list[str]] = {class_id: [] for class_id in class_ids}
        self.too_small = 0  # images that show one of the classes, but not enough of any
        for image, areas in self.areas.items():
            shown = [c for c in areas if c in members] if banned.isdisjoint(areas) else []
            served = [class_id for class_id in shown if areas[class_id] >= self.min_pixels]
            if served and self.min_grid_points:
                points = self.reader.labels(image)[::32, ::32]
                served = [c for c in served if (points == c).sum() >= self.min_grid_points]
            self.too_small += bool(shown and not served)
            for class_id in served:
                members[class_id].append(image)
        return dict(zip(class_ids, self.reader.names(class_ids), strict=True)), members

    @property
    def images_needed(self) -> int:
        return self.num_shots + 1

    def episode(self, seed: int, index: int) -> Episode:
        episode = self.sampler.by_query(seed, index)
        (class_id,) = episode.class_ids
        if lacking := self.lacking.get(class_id):
            rng = generator(ABSENCE, seed, index)
            if rng.random() < self.absent_share:
                query = Item(class_id, lacking[rng.integers(len(lacking))])
                return episode._replace(queries=(query,))
        return episode

    def load(self, item: Item, as_support: bool) -> dict[str, Any]:
        """A support has ``gt_seg_map`` at the input's size, a query ``truth`` as it is scored."""
        if as_support:
            return self._transformed(item, self.box_supports)
        if self.score_at_input_size:
            loaded = self._transformed(item, False)
            loaded.pop("canvas_shape", None)
            height, width = loaded["ori_shape"] = loaded["img_shape"]
            truth = loaded.pop("gt_seg_map")[:height, :width]
            return dict(loaded, truth=truth)
        image, truth = self.reader.read(item.image, item.class_id)
        loaded = self.pipeline({"img": image})
        if self.with_base_labels:
            loaded["base_labels"] = self.reader.base_labels(self.reader.labels(item.image))
        return dict(loaded, truth=truth)

    def _transformed(self, item: Item, boxes: bool) -> dict[str, Any]:
        pixels = self.store[item]
        image, mask = cv2.cvtColor(pixels, cv2.COLOR_BGRA2BGR), cv2.extractChannel(pixels, 3)
        mask = to_boxes(mask) if boxes else mask
        return self.pipeline({"img": image, "gt_seg_map": mask})

    def load_episode(self, episode: Episode) -> dict[str, Any]:
        def view(item: Item, boxes: bool) -> dict[str, Any]:
            with one_of_views(self.num_views, item.image):
                return self._transformed(item, boxes)

        supports = [view(item, self.box_supports) for item in episode.supports]
        queries = [view(item, False) for item in episode.queries]
        return {
            "support_images": [shot["img"] for shot in supports],
            "support_labels": [shot["gt_seg_map"] for shot in supports],
            "query_images": [query["img"] for query in queries],
            "query_labels": [query["gt_seg_map"] for query in queries],
        }

    def collate(self, episodes: Sequence[dict[str, Any]]) -> dict[str, Any]:
        """As in mmseg, images of different sizes are padded to the largest, which is ignored."""
        batch = super().collate([{"class_indices": each["class_indices"]} for each in episodes])
        for role in ("support", "query"):
            for key in (f"{role}_images", f"{role}_labels"):
                arrays = pad_to_largest([array for each in episodes for array in each[key]])
                batch[key] = torch.from_numpy(arrays).unflatten(0, (len(episodes), -1))
        return batch

    def count_targets(self, batch: dict[str, Any]) -> int:
        return int(batch["query_labels"].ne(IGNORE).sum())

    def add_truth(self, episode: Episode, queries: Sequence[dict], samples: Sequence[Any]) -> None:
        for query, sample in zip(queries, samples, strict=True):
            sample.gt_sem_seg = PixelData(data=torch.from_numpy(query["truth"])[None])

    def wrong_supports(self, episode: Episode, number: int) -> tuple[Item, ...]:
        """As many supports of another class, if possible one that the query does not show.

        A test of one class takes a base class. If the images show none, there are no supports.
        """
        (query,) = episode.queries
        members = self.sampler.members
        if sum(1 for images in members.values() if images) < 2:
            members = self._base_members
        others = [c for c in members if c != query.class_id and members[c]]
        if not others:
            return ()
        absent = [class_id for class_id in others if class_id not in self.areas[query.image]]
        rng = generator(CONTROL, episode.seed, number)
        class_id = int(rng.choice(absent or others))
        places = rng.permutation(len(members[class_id]))[: len(episode.supports)]
        return tuple(Item(class_id, members[class_id][place]) for place in places.tolist())

    @functools.cached_property
    def _base_members(self) -> dict[int, list[str]]:
        least = max(self.min_pixels, 1)
        return {
            class_id: [i for i, areas in self.areas.items() if areas.get(class_id, 0) >= least]
            for class_id in self.reader.base_ids
        }

    def content(self) -> str:
        return content_digest(self.reader, list(self.areas), self.reader.classes)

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
        return dict(super().metainfo, base_names=base_names, classes=["background", "foreground"])

    def training_rules(self) -> dict[str, Any]:
        return {
            "trained_min_pixels": self.min_pixels,
            "drop_novel_images": self.drop_novel_images,
            "trained_box_supports": self.box_supports,
            "trained_absent_share": self.absent_share,
            "trained_views": self.num_views,
            **{f"trained_{name}": value for name, value in self._authors_rules().items()},
        }

    def _authors_rules(self) -> dict[str, Any]:
        """The rules that follow some authors' code, where they are in use."""
        rules: dict[str, Any] = {} if self.cycle == "images" else {"cycle": self.cycle}
        for name in ("min_grid_points", "small_queries", "score_at_input_size"):
            if value := getattr(self, name):
                rules[name] = value
        for step in self.pipeline.steps:
            rules |= getattr(step, "protocol", {})
        return rules

    def protocol(self) -> dict[str, Any]:
        names = "images", "min_pixels", "box_supports"
        dropped = {"images_under_min_pixels": self.too_small}
        own = {name: getattr(self, name) for name in names}
        return own | dropped | self._authors_rules() | self.reader.protocol()
