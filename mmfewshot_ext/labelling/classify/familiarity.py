"""Whether an image is like any of the examples at all, for ``--allow-none``.

Scores cannot say that, because they always add up to 1 over the classes.
"""

import torch
from torch import Tensor

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.models.classifiers import FewShotClassifier
from mmfewshot_ext.structures import Encoded

SHARE = 0.6
"""A query needs this share of the similarity that a typical example has to its nearest other."""
UNRELATED = 0.2
"""Unrelated images seldom reach this similarity, so the level is never lower."""
COPY = 0.99
"""Examples that are more similar are copies, which say nothing about how a class varies."""
ROWS_AT_A_TIME = 1024


def check_option(model: FewShotClassifier, allow_none: bool) -> None:
    """The constants above hold for DINOv2's summary of an image, and not for other features."""
    if allow_none and not model.describes_images:
        raise FewShotError(
            "--allow-none works on DINOv2's features only, and this model has others: leave out "
            "--allow-none, or --model"
        )


def describe(model: FewShotClassifier, features: Tensor) -> Encoded:
    """What :func:`similarity` needs of the examples' features, and the ``level`` to reach."""
    examples, nearest = model.describe_images(features), []
    for rows in examples.split(ROWS_AT_A_TIME):
        similarities = rows @ examples.T
        # That also takes out each example itself.
        nearest.append(similarities.masked_fill(similarities > COPY, 0).amax(1))
    level = (SHARE * torch.cat(nearest).median()).clamp(min=UNRELATED)
    return {"examples": examples, "level": level}


def similarity(model: FewShotClassifier, known: Encoded, features: Tensor) -> Tensor:
    """For each query, the cosine to the example that is most like it."""
    return (model.describe_images(features) @ known["examples"].T).amax(1)
