"""Models that match by colour and need no weights, so that the right answers are known."""

import itertools
import shutil
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from mmengine.model import BaseModule
from PIL import Image

from mmfewshot_ext.models.segmentors.base import FewShotSegmentor
from mmfewshot_ext.registry import MODELS

RED, GREEN, BLUE, GREY = (220, 30, 30), (30, 220, 30), (30, 30, 220), (120, 120, 120)


@MODELS.register_module()
class MeanColour(BaseModule):
    def __init__(self, pretrained=False):
        super().__init__()
        self.register_buffer("gain", torch.tensor([1.0, 0.5, 0.25]))

    def forward(self, images):
        return (images.mean((2, 3)) * self.gain,)


@MODELS.register_module()
class ColourSegmentor(FewShotSegmentor):
    """A pixel belongs to a class if it is within ``reach`` of its mean colour."""

    needs_checkpoint = False
    align_corners = False

    def __init__(self, reach=1.0, threshold=0.5):
        super().__init__(threshold)
        self.backbone, self.reach = MeanColour(), reach

    def encode_shots(self, images, masks):
        return [{"sum": (images[0] * m).sum((1, 2)), "count": m.sum()} for m in masks == 1]

    def merge_shots(self, shots):
        colour = sum(shot["sum"] for shot in shots) / sum(shot["count"] for shot in shots)
        return {"colour": colour, "counts": torch.stack([shot["count"] for shot in shots])}

    def encode_query(self, images):
        return {"pixels": images}

    def compare(self, supports, query):
        margin = self.reach - (query["pixels"] - supports[0]["colour"][:, None, None]).norm(dim=1)
        logits = F.pad(margin[:, None], (0, 0, 0, 0, 1, 0))
        return {"logits": logits, "confidence": margin.amax((1, 2)).sigmoid()}


def write_config(folder, task):
    model, step = {
        "segment": (dict(type="ColourSegmentor"), dict(type="Letterbox", size=64)),
        "classify": (
            dict(
                type="FewShotClassifier",
                backbone=dict(type="MeanColour"),
                head=dict(type="PrototypicalHead"),
            ),
            dict(type="Stretch", size=8),
        ),
    }[task]
    path = Path(folder, f"{task}_by_colour.py")
    path.write_text(f"model = {model}\ntest_dataloader = dict(dataset=dict(pipeline=[{step}]))\n")
    return path


def scene(*labels, colours=(GREY, RED, GREEN, BLUE)):
    """A PIL image of upright stripes, 16 x 24 each, and its label map."""
    mask = np.array([labels], np.uint8).repeat(16, 1).repeat(24, 0)
    return Image.fromarray(np.array(colours, np.uint8)[mask]), mask


def save(path, image, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(path, **options)
    return Path(path)


def interrupt_call(monkeypatch, owner, method, number):
    """Press Ctrl-C when a method is called for the given time."""
    calls, original = itertools.count(1), getattr(owner, method)

    def interrupted(*arguments):
        if next(calls) == number:
            raise KeyboardInterrupt
        return original(*arguments)

    monkeypatch.setattr(owner, method, interrupted)


def copies_at_each_write(monkeypatch, folder, run):
    """Call ``run``, and give copies of a folder as a kill before each write would leave it."""
    replace, copies = Path.replace, []

    def copy_first(draft, target):
        copies.append(shutil.copytree(folder, f"killed{len(copies)}"))
        return replace(draft, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", copy_first)
        assert run() == 0
    return copies
