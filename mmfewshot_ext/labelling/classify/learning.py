"""Learning from the examples: the fitted head, its self-check, and what the examples look like."""

from typing import Any

import torch

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.labelling.folds import choose_folds
from mmfewshot_ext.labelling.identity import stamps_of
from mmfewshot_ext.labelling.progress import progress
from mmfewshot_ext.models.classifiers import FewShotClassifier

from . import familiarity
from .check import count_pairs, suspects
from .decision import KNOWN
from .examples import ClassExamples


@torch.no_grad()
def learn(
    model: FewShotClassifier, pipeline: Any, examples: ClassExamples, check: bool
) -> dict[str, Any]:
    """Encode each example once, and fit the model: to all of them and, to ``check``, in folds.

    Returns:
        What that gives, under the names that :class:`Support` has for it.
    """
    images, shots, read = examples.images, [], []
    for example in progress(images.read(checksums=True), "Examples", images.total):
        if not example.picture:
            raise FewShotError(example.error)
        (shot,) = model.encode_loaded([pipeline({"img": example.picture.pixels})], True)
        shots.append(dict(shot, label=torch.tensor(examples.labels[example.input])))
        read.append(example._replace(picture=None))
    labels = [examples.labels[example.input] for example in read]
    checksums = [example.checksum for example in read]
    folds = choose_folds([[label] for label in labels], checksums) if check else []
    shared, held_out = model.fit(shots, folds, progress)
    if model.describes_images:
        known = familiarity.describe(model, torch.stack([shot["features"] for shot in shots]))
        shared = shared | {KNOWN + key: value for key, value in known.items()}
    notes = suspects(held_out, labels, [example.name for example in read], examples.classes)
    return {
        "encoded": {label: {} for label in examples.classes},
        "shared": shared,
        "check": {"counts": count_pairs(held_out, labels)} if check else None,
        "notes": (*notes, *images.notes("the examples")),
        "stamps": stamps_of([images.inputs[example.input].source for example in read], checksums),
    }
