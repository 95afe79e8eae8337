"""Single labelled images, for pre-training an encoder as an ordinary classifier."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from mmpretrain.structures import DataSample
from torch.utils.data import Dataset

from mmfewshot_ext.registry import DATASETS
from mmfewshot_ext.structures import Provenance, stack_images

from .classification import _decode
from .content import content_digest
from .image_store import ImageStore
from .pipeline import Pipeline
from .randomness import AUGMENTATION, cycled, seeded
from .readers import ClsReader


@DATASETS.register_module()
class ClsImageDataset(Dataset):
    """The images of the training classes, in batches for mmpretrain's ``ImageClassifier``.

    ``dataset[seed, index]`` is an image and its label. Each epoch shows every image once.

    Args:
        reader: The dataset on disk, or its config.
        pipeline: Transforms that end with images of one size. What the first steps make of each
            image is kept in memory, as far as they resize or crop it with nothing random.
        store_gb: Memory for those images, which a process shares with its workers.
    """

    def __init__(
        self, reader: ClsReader | dict, pipeline: Sequence[dict] = (), store_gb: float = 4.0
    ):
        self.reader: ClsReader = DATASETS.build(reader) if isinstance(reader, dict) else reader
        self.members = dict(sorted(self.reader.members("train").items()))
        self.metainfo = {"classes": list(self.members)}
        self.images = [image for images in self.members.values() for image in images]
        self.labels = [label for label, images in enumerate(self.members.values()) for _ in images]
        fixed_steps = Pipeline(pipeline, "mmpretrain")
        self.augmentation = Pipeline(fixed_steps.take_random_steps(), "mmpretrain")
        decode = functools.partial(_decode, self.reader, fixed_steps)
        self.store = ImageStore(self.images, decode, int(store_gb * 2**30))

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, key: tuple[int, int]) -> tuple[np.ndarray, int]:
        place = cycled(*key, len(self))
        with seeded(AUGMENTATION, *key):
            image = self.augmentation({"img": self.store[self.images[place]]})["img"]
        return image, self.labels[place]

    def collate(self, samples: Sequence[tuple[np.ndarray, int]]) -> dict[str, Any]:
        """A batch whose images are N x C x H x W, and channels-last in memory."""
        images = torch.from_numpy(stack_images([image for image, _ in samples]))
        labels = [DataSample().set_gt_label(label) for _, label in samples]
        return {"inputs": images.movedim(-1, 1), "data_samples": labels}

    def count_targets(self, batch: dict[str, Any]) -> int:
        """How many images the loss of a batch is a mean over."""
        return len(batch["data_samples"])

    @functools.cached_property
    def provenance(self) -> Provenance:
        """What a model trained on these images has seen."""
        digest = content_digest(self.reader, self.images, self.members)
        details = {"trained_images": len(self), "trained_data": digest}
        return Provenance(self.reader.name, self.reader.fold, list(self.members), details=details)
