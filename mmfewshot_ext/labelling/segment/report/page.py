"""What the report's template is given."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple
from urllib.parse import quote

import jinja2

from mmfewshot_ext.io.annotations.result_maps import colour_of
from mmfewshot_ext.labelling.segment import verdicts

PAGE = 60
"""The images that are shown at a time. Chromium loads even "lazy" ones at once from a disk."""

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader(__name__.rpartition(".")[0], ""),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
    undefined=jinja2.StrictUndefined,
)


class Card(NamedTuple):
    """What the report shows of one image.

    Attributes:
        name: Its file, and its page if it has one.
        picture: The path of its overlay, from the report's folder.
        counts: The number of objects of each class that it has, by name.
        areas: Their area likewise.
        unit: That of its lengths.
        uncertainty: How unsure the model is of its mask, if it can say.
        iou: Its mIoU with its true mask, if it has one.
        is_example: It is one of the examples, so it has its label already.
        is_unlike: It is far from all the examples.
        is_given: Its mask is the user's own.
    """

    name: str
    picture: str
    counts: Mapping[str, int]
    areas: Mapping[str, float]
    unit: str = "px"
    uncertainty: float | None = None
    iou: float | None = None
    is_example: bool = False
    is_unlike: bool = False
    is_given: bool = False


def report(
    classes: Mapping[int, str],
    check: Mapping[str, Any] | None,
    found: Mapping[str, Any],
    cards: Sequence[Card],
    errors: Sequence[str] = (),
) -> Iterator[str]:
    """The page in parts. The template escapes every name, and none is put into the script.

    Args:
        classes: Each class's name, by its label.
        check: The self-check, if there was one.
        found: What the summary says of all the images together.
        cards: The images, in the order in which to show them.
        errors: Why the other images have no result.
    """
    return _TEMPLATES.get_template("report.html").generate(
        colours={name: colour_of(label) for label, name in classes.items()},
        check=check,
        found=found,
        cards=cards,
        errors=errors,
        verdicts=verdicts,
        address=lambda path: "./" + quote(os.fsencode(path)),
        page=PAGE,
    )
