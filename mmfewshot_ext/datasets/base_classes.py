"""Stage 1's data: ordinary semantic segmentation of the base classes."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from mmengine.dataset import pseudo_collate
from mmengine.structures import PixelData
from mmseg.structures import SegDataSample
from torch.utils.data import Dataset

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.registry import DATASETS
from mmfewshot_ext.structures import IGNORE, Provenance

from .content import content_digest
from .pipeline import Pipeline, checked_views
from .randomness import AUGMENTATION, cycled, one_of_views, seeded
from .readers import SegReader


@DATASETS.register_module()
class BaseClassDataset(Dataset):
    """Every image of a list, in mmseg's form. Novel pixels are background.

    The training loop asks for ``dataset[seed, index]``; mmengine's test loops for
    ``dataset[index]``, whose labels keep their original size.

    Args:
        reader: The dataset on disk, or its config.
        split: ``"train"``, or else the val images are read.
        pipeline: Transforms for each image.
        num_views: See :class:`SegEpisodeDataset`.
    """

    collate = staticmethod(pseudo_collate)

    def __init__(
        self,
        reader: SegReader | dict,
        split: str,
        pipeline: Sequence[dict] = (),
        num_views: int | None = None,
    ):
        self.num_views = checked_views(num_views, split)
        self.reader: SegReader = DATASETS.build(reader) if isinstance(reader, dict) else reader
        self.pipeline = Pipeline(pipeline, "mmseg", testing=split != "train")
        areas = self.reader.areas("train" if split == "train" else "val")
        self.images = list(areas)
        if not self.images:
            raise FewShotError(f"There are no {split} images in {self.reader.data_root}")
        if all(set(self.reader.base_ids).isdisjoint(shown) for shown in areas.values()):
            raise FewShotError(
                f"No {split} image in {self.reader.data_root} shows a base class, so stage 1 has "
                "nothing to learn. The base classes are those that are not in novel_classes"
            )
        self.class_names = self.reader.names(self.reader.base_ids)
        palette = np.random.default_rng(0).integers(32, 256, (len(self.class_names), 3))
        self.metainfo = {
            "classes": ["background", *self.class_names],
            "palette": [[0, 0, 0], *palette.tolist()],
        }

    def content(self) -> str:
        """A digest of the images and labels, which stays when their folder is moved."""
        return content_digest(self.reader, self.images, self.reader.classes)

    @functools.cached_property
    def provenance(self) -> Provenance:
        """What a model trained on this split has seen."""
        details = {"trained_images": len(self), "trained_data": self.content()}
        if self.num_views:
            details["trained_views"] = self.num_views
        return Provenance(self.reader.name, self.reader.fold, self.class_names, details=details)

    def count_targets(self, batch: dict[str, Any]) -> int:
        """How many pixels the loss of a batch is a mean over."""
        return sum(int(each.gt_sem_seg.data.ne(IGNORE).sum()) for each in batch["data_samples"])

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, key: int | tuple[int, int]) -> dict[str, Any]:
        name = self.images[cycled(*key, len(self)) if isinstance(key, tuple) else key]
        image, labels = self.reader.read(name)
        labels = self.reader.base_labels(labels)
        if isinstance(key, tuple):
            with seeded(AUGMENTATION, *key), one_of_views(self.num_views, name):
                loaded = self.pipeline({"img": image, "gt_seg_map": labels})
            labels, meta = loaded["gt_seg_map"], {}
        else:
            loaded = self.pipeline({"img": image})
            bottom, right = np.subtract(loaded["img"].shape[:2], loaded["img_shape"]).tolist()
            meta = dict(ori_shape=labels.shape, img_padding_size=(0, right, 0, bottom))
        sample = SegDataSample(metainfo=dict(meta, img_shape=loaded["img"].shape[:2]))
        sample.gt_sem_seg = PixelData(data=torch.from_numpy(labels.astype(np.int64))[None])
        inputs = torch.from_numpy(np.ascontiguousarray(loaded["img"])).permute(2, 0, 1)
        return {"inputs": inputs, "data_samples": sample}
