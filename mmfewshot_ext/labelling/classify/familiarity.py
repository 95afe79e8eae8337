"""Whether a query is unlike the examples, and how much less sure its scores must then be.

Scores cannot say that, because they always add up to 1 over the classes. So a query is compared
with its nearest example, in each block that the backbone describes. The last block notices another
kind of thing. Earlier blocks notice other colours, or blur.
"""

import torch
from torch import Tensor

from mmfewshot_ext.errors import FewShotError, counted, some_of
from mmfewshot_ext.models.classifiers import FewShotClassifier
from mmfewshot_ext.structures import Encoded

MOST_EXAMPLES = 0.9
"""The examples' spacing is the distance within which this share of them have another example."""
REACH = 2.3
"""A query is unlike the examples if it is more than this many spacings from all of them."""
UNRELATED = 0.2
"""Unrelated images seldom reach this similarity, so no level is lower."""
COPY = 0.99
"""Examples that are more similar are copies, which say nothing about how a class varies."""
DOUBT = 0.75
"""The logits of a query that is unlike the examples are divided by this power of its distance."""
ROWS_AT_A_TIME = 256
_TINY = 1e-5


def check_option(model: FewShotClassifier, allow_none: bool) -> None:
    """The constants above hold for DINOv2's summary of an image, and not for other features."""
    if allow_none and not model.describes_images:
        raise FewShotError(
            "--allow-none works on DINOv2's features only, and this model has others: leave out "
            "--allow-none, or --model"
        )


def describe(model: FewShotClassifier, features: Tensor) -> Encoded:
    """The ``examples``' vectors, and the ``levels``: the similarity to reach in each block."""
    examples, nearest = model.describe_images(features), []
    for rows in examples.split(ROWS_AT_A_TIME):
        cosines = _cosines(rows, examples)
        is_copy = cosines[..., -1:] > COPY  # which each example is of itself, too
        nearest.append(cosines.masked_fill(is_copy, 0).amax(1))
    usual = torch.cat(nearest).clamp(min=0).quantile(1 - MOST_EXAMPLES, dim=0)
    # A distance is minus the logarithm of a similarity, so a multiple of it is a power.
    return {"examples": examples, "levels": usual.pow(REACH).clamp(UNRELATED, 1 - _TINY)}


def compare(model: FewShotClassifier, known: Encoded, features: Tensor) -> tuple[Tensor, Tensor]:
    """Each query's similarity and distance to the examples that :func:`describe` gave.

    The similarity is the cosine to the nearest example, in the last block. The distance is that of
    the block where it is largest. It is above 1 for a query that is unlike the examples.
    """
    queries = model.describe_images(features)
    if has_all_blocks(known):
        examples, levels = known["examples"], known["levels"]
    else:
        queries, examples, levels = queries[:, -1:], known["examples"][:, None], known["level"]
    similarities = _cosines(queries, examples).amax(1)
    distances = similarities.clamp(min=_TINY).log() / levels.log()
    return similarities[:, -1], distances.amax(1)


def has_all_blocks(known: Encoded) -> bool:
    """A support of 0.2.0 has only the last block, and uses it only for ``--allow-none``."""
    return "levels" in known


def lower_scores(model: FewShotClassifier, outputs: Encoded, distances: Tensor) -> Encoded:
    """The model's outputs, with more even scores for the queries that are unlike the examples."""
    logits = outputs["logits"] / distances.clamp(min=1).pow(DOUBT)[:, None]
    return outputs | {"scores": model.head.scores(logits)}


def unlike_lines(names: list[str], allow_none: bool) -> list[str]:
    """What to tell the user of the queries that are unlike the examples."""
    if not names:
        return []
    outcome = "No class" if allow_none else "Lower scores"
    return [
        f"{outcome} for {counted(len(names), 'image')} unlike every example: {some_of(names, 5)}",
        "  The self-check does not speak for such images. If they belong to your classes, add "
        "some to the examples",
    ]


def _cosines(queries: Tensor, examples: Tensor) -> Tensor:
    """Queries x examples x blocks."""
    return torch.einsum("qbc,ebc->qeb", queries, examples)
