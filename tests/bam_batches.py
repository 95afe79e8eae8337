"""The seeded batches behind the stored training runs of the BAM authors' code."""

import numpy as np
import torch
from mmengine.structures import PixelData
from mmseg.structures import SegDataSample
from support import DATA

from mmfewshot_ext.datasets import BaseClassDataset, SegEpisodeDataset
from mmfewshot_ext.datasets.readers import Pascal5i, ShapeScenes
from mmfewshot_ext.registry import DATASETS
from mmfewshot_ext.structures import IGNORE

SIDE = 25
BASE_CLASSES = 15
COLOURS = np.random.RandomState(0).randint(40, 216, (BASE_CLASSES + 1, 3))


def scene(rng, label):
    """A noisy BGR image with one square of that label, and its label map."""
    labels = np.zeros((SIDE, SIDE), np.uint8)
    top, left = rng.randint(0, SIDE // 3, 2)
    labels[top : top + 2 * SIDE // 3, left : left + 2 * SIDE // 3] = label
    image = COLOURS[labels] + rng.randint(-40, 40, (SIDE, SIDE, 3))
    # The images of a batch ignore different numbers of pixels, as padded crops do.
    labels[:, SIDE - rng.randint(1, 6) :] = IGNORE
    return image.astype(np.uint8), labels


def labelled_image(seed):
    """A sample of stage 1."""
    rng = np.random.RandomState(seed)
    return scene(rng, rng.randint(1, BASE_CLASSES + 1))


def episode(seed, num_shots):
    """A sample of stage 2."""
    rng = np.random.RandomState(seed)
    label = rng.randint(1, BASE_CLASSES + 1)
    images, masks = [], []
    for _ in range(1 + num_shots):
        image, labels = scene(rng, label)
        labels[labels == label] = 1
        images.append(image)
        masks.append(labels)
    return {
        "query_images": images[:1],
        "query_labels": masks[:1],
        "support_images": images[1:],
        "support_labels": masks[1:],
        "class_indices": np.array([label - 1]),
    }


@DATASETS.register_module()
class PascalStandIn(ShapeScenes):
    """Needs no files, and has the class names that a converted checkpoint asks for."""

    def names(self, class_ids):
        pascal = Pascal5i(fold=0)
        own_ids = [*self.base_ids, *self.novel_ids]
        names = pascal.names([*pascal.base_ids, *pascal.novel_ids])
        return [names[own_ids.index(class_id)] for class_id in class_ids]


@DATASETS.register_module()
class SeededImages(BaseClassDataset):
    def __getitem__(self, key):
        _, index = key
        image, labels = labelled_image(index)
        sample = SegDataSample(gt_sem_seg=PixelData(data=torch.from_numpy(labels).long()[None]))
        return {"inputs": torch.from_numpy(image).permute(2, 0, 1), "data_samples": sample}


@DATASETS.register_module()
class SeededEpisodes(SegEpisodeDataset):
    """The episodes whose seeds are stored with the authors' run.

    A ReLU whose input is within rounding of zero passes its gradient on one processor and not on
    another, and twenty steps turn that into 9 % of a tensor's change. So each step of their run
    took, from 30 episodes, the two that kept the meta learner's ReLU inputs furthest from zero.
    """

    def __getitem__(self, key):
        _, index = key
        seeds = np.load(DATA / "bam" / f"training_{self.num_shots}shot.npz")["episodes"]
        return episode(seeds[index], self.num_shots)
