"""Learning from the examples: the supports, their self-check, and whether objects touch."""

from typing import Any

import torch

from mmfewshot_ext.labelling.folds import choose_folds
from mmfewshot_ext.labelling.progress import progress
from mmfewshot_ext.models.base import Entry
from mmfewshot_ext.models.segmentors.base import FewShotSegmentor

from .check import score_check
from .examples import Examples
from .shots import Pipeline, collect_shots
from .survey import ExampleSurvey

DESCRIPTORS = "descriptors"
"""Among a support's shared tensors, those of its examples, if the model describes images."""


@torch.no_grad()
def learn(
    model: FewShotSegmentor, pipeline: Pipeline, examples: Examples, check: bool
) -> dict[str, Any]:
    """Encode each example once, and fit the model: to all of them and, to ``check``, in folds.

    Returns:
        What that gives, under the names that :class:`Support` has for it.
    """
    survey = ExampleSurvey(examples)
    examples = examples.with_look(survey.look)

    def as_query(index: int) -> Entry:
        loaded = pipeline({"img": examples[index].picture.pixels})
        return Entry(loaded, model.encode_query(model.prepare([loaded["img"]])))

    folds = choose_folds(survey.shown, survey.checksums) if check else []
    shots = collect_shots(
        model, pipeline, examples, survey.small_objects if model.learns_rims else ()
    )
    # The order of the names settles a tie between two classes, as it does for a query.
    by_name = {label: shots[label] for label in sorted(shots, key=examples.classes.__getitem__)}
    fit = model.fit(by_name, folds, as_query, progress)
    descriptors = {} if fit.descriptors is None else {DESCRIPTORS: fit.descriptors}
    return {
        "encoded": {label: fit.supports[label] for label in shots},
        "shared": survey.given | descriptors,
        "check": score_check(examples, fit.held_out, survey) if check else None,
        "necks": survey.necks,
        "small_objects": survey.small_objects,
        "drawn_as": survey.drawn_as,
        "look": survey.look,
        "stamps": examples.stamps(survey.checksums),
        "origins": examples.origins,
        "convention": examples.convention,
        "notes": tuple(examples.notes()),
    }
