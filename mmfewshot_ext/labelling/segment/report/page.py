"""The report of ``segment``: one static page, which loads nothing but the overlays beside it."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from html import escape
from typing import Any, NamedTuple
from urllib.parse import quote

from mmfewshot_ext.io.annotations.result_maps import colour_of
from mmfewshot_ext.labelling.segment.verdicts import (
    check_lines,
    truth_lines,
    unlike_lines,
    worst_grade,
)

from .assets import SCRIPT, STYLE

PAGE = 60
"""The images that are shown at a time. Chromium loads even "lazy" ones at once from a disk."""

_PAGER = (
    '<nav><button value="-1">Previous</button> <button value="1">Next</button> <output></output>'
    "</nav>\n"
)


class Card(NamedTuple):
    """What the report shows of one image.

    Attributes:
        name: Its file, and its page if it has one.
        picture: The path of its overlay, from the report's folder.
        counts: The number of objects of each class that it has, by name.
        pixels: Their area likewise.
        uncertainty: How unsure the model is of its mask, if it can say.
        iou: Its mIoU with its true mask, if it has one.
        is_example: It is one of the examples, so it has its label already.
        is_unlike: It is far from all the examples.
    """

    name: str
    picture: str
    counts: Mapping[str, int]
    pixels: Mapping[str, int]
    uncertainty: float | None = None
    iou: float | None = None
    is_example: bool = False
    is_unlike: bool = False


def report(
    classes: Mapping[int, str],
    check: Mapping[str, Any] | None,
    found: Mapping[str, Any],
    cards: Sequence[Card],
    errors: Sequence[str] = (),
) -> Iterator[str]:
    """The page in parts. Every name is escaped here, and none is put into the script.

    Args:
        classes: Each class's name, by its label.
        check: The self-check, if there was one.
        found: What the summary says of all the images together.
        cards: The images, in the order in which to show them.
        errors: Why the other images have no result.
    """
    names = {
        name: f'<i style="background:{colour_of(label)}"></i>{escape(name)}'
        for label, name in classes.items()
    }
    yield (
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>Segmentation report</title>\n<style>{STYLE}</style>\n"
        '<h1>Segmentation report</h1>\n<div class="panels">\n'
    )
    no_check = ["There was no self-check. Encode the examples again to get one."]
    lines = [*(check_lines(check) or no_check), *unlike_lines(found)]
    yield _verdict("check", "Can I trust the masks?", check, lines)
    if truth := found.get("truth"):
        yield _verdict("truth", "How do they compare with the truth?", truth, truth_lines(truth))
    yield _totals(names, found, len(cards))
    if problems := [*errors, *found["notes"]]:
        title = "Not every image is here" if errors else "About the results of earlier runs"
        heading = f"<summary>{title} ({len(problems)} messages)</summary>"
        yield f'<section class="poor"><details id="errors">{heading}{_lines(problems)}</details>'
        yield "</section>\n"
    yield "</div>\n" + _controls(bool(found["label_next"]), cards) + '<ol id="images">\n'
    yield from (_card(card, names) for card in cards[:PAGE])
    yield "</ol>\n<template>\n"  # whose images are not loaded
    yield from (_card(card, names) for card in cards[PAGE:])
    yield f"</template>\n{_PAGER}<script>const PAGE = {PAGE};{SCRIPT}</script>\n</html>\n"


def _lines(lines: Iterable[str]) -> str:
    return "".join(
        f'<p class="class">{escape(line.strip())}</p>'
        if line[0] == " "
        else f"<p>{escape(line)}</p>"
        for line in lines
    )


def _verdict(key: str, heading: str, score: Mapping[str, Any] | None, lines: list[str]) -> str:
    worst = worst_grade(score)
    return f'<section id="{key}" class="{worst}"><h2>{heading}</h2>{_lines(lines)}</section>\n'


def _totals(names: Mapping[str, str], found: Mapping[str, Any], images: int) -> str:
    size = found["pixel_size"]
    units = f"your units, at {size:g} for a pixel's side" if size else "pixels"
    rows = "".join(
        f"<tr><th>{names[name]}<td>{each['images']:,}<td>{each['count']:,}"
        f"<td>{each['area']:,.12g}<td>{'split' if each['split'] else 'counted as one'}"
        for name, each in found["totals"].items()
    )
    return (
        f'<section id="totals"><h2>What is in the {images:,} images?</h2><table>'
        f"<tr><th>Class<th>Images<th>Objects<th>Area<th>Touching objects{rows}</table>"
        f'<p>Areas are in {units}. For more, see <a href="images.csv">images.csv</a> and '
        '<a href="objects.csv">objects.csv</a>.</p></section>\n'
    )


def _controls(is_ranked: bool, cards: Sequence[Card]) -> str:
    orders = {"given": "Least covered by the examples" if is_ranked else "As given", "name": "Name"}
    orders["count"] = "Most objects"
    if any(card.uncertainty is not None for card in cards):
        orders["uncertainty"] = "Least certain"
    if any(card.iou is not None for card in cards):
        orders["iou"] = "Lowest IoU"
    options = "".join(f'<option value="{key}">{text}</option>' for key, text in orders.items())
    advice = "<p>To improve the masks, correct a few, add them to the examples, and run "
    return (
        "<h2>Images</h2>"
        + f"{advice}again.</p>" * is_ranked
        + '<p><label>Find <input id="find" type="search" placeholder="a file or a class"></label>'
        + f'<label>Order <select id="order">{options}</select></label></p>\n'
        + _PAGER
    )


def _card(card: Card, names: Mapping[str, str]) -> str:
    address = "./" + quote(os.fsencode(card.picture))
    facts = [f"{names[name]}: {count:,}" for name, count in card.counts.items()]
    facts = facts or ["Nothing found"]
    data = f'data-count="{sum(card.counts.values())}" data-uncertainty="{card.uncertainty or 0}"'
    if card.iou is not None:
        facts.append(f"IoU {card.iou:.0f}")
        data += f' data-iou="{card.iou}"'
    facts += ["an example"] * card.is_example + ["unlike the examples"] * card.is_unlike
    return (
        f'<li {data}><a href="{address}"><img alt="The predicted masks" '
        f'src="{address}"></a><h3>{escape(card.name)}</h3><p>{" · ".join(facts)}</p></li>\n'
    )
