"""Stage 1's data: ordinary semantic segmentation of the base classes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from mmengine.dataset import Compose, pseudo_collate
from mmengine.structures import PixelData
from mmseg.structures import SegDataSample
from torch.utils.data import Dataset

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.registry import DATASETS
from mmfewshot_ext.structures import Provenance

from .randomness import AUGMENTATION, cycled, seeded
from .readers import SegReader


@DATASETS.register_module()
class BaseClassDataset(Dataset):
    """Every image of a list, in mmseg's form. Novel pixels are background.

    The training loop asks for ``dataset[seed, index]``; mmengine's test loops for
    ``dataset[index]``, whose labels keep their original size.
    """

    collate = staticmethod(pseudo_collate)

    def __init__(self, reader: SegReader, split: str, pipeline: Sequence[dict] = ()):
        self.reader = reader
        self.pipeline = Compose(pipeline)
        self.images = list(
            reader.areas("train" if split == "train" else "val")
        )  # checks the labels
        if not self.images:
            raise FewShotError(f"There are no {split} images in {reader.data_root}")
        names, details = reader.names(reader.base_ids), {"trained_images": len(self.images)}
        self.provenance = Provenance(reader.name, reader.fold, names, details=details)
        self.metainfo = {"classes": ["background", *self.provenance.classes]}

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, key: int | tuple[int, int]) -> dict[str, Any]:
        image, labels = self.reader.read(
            self.images[cycled(*key, len(self)) if isinstance(key, tuple) else key]
        )
        labels = self.reader.base_labels(labels)
        if isinstance(key, tuple):
            with seeded(AUGMENTATION, *key):
                loaded = self.pipeline(
                    dict(img=image, gt_seg_map=labels, seg_fields=["gt_seg_map"])
                )
            labels, meta = loaded["gt_seg_map"], {}
        else:
            loaded = self.pipeline({"img": image})
            bottom, right = np.subtract(loaded["img"].shape[:2], loaded["img_shape"]).tolist()
            meta = dict(ori_shape=labels.shape, img_padding_size=(0, right, 0, bottom))
        sample = SegDataSample(metainfo=dict(meta, img_shape=loaded["img"].shape[:2]))
        sample.gt_sem_seg = PixelData(data=torch.from_numpy(labels.astype(np.int64))[None])
        inputs = torch.from_numpy(np.ascontiguousarray(loaded["img"])).permute(2, 0, 1)
        return {"inputs": inputs, "data_samples": sample}
