"""Deciding by colour alone, for a class that colour alone tells from all else in the examples.

The backbone hardly sees the difference between a red disc and an orange one. If every example has
them in the same places, it is easier for it to tell them by their surroundings. This rule then
overrules it, in queries that are lit as the examples were.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from mmfewshot_ext.structures import Encoded

from .colour_table import look_up, tally
from .pixel_head import Pixels
from .scale import Shape

BINS = 32
COLOUR_RANGE = 2.7  # normalised colours lie within this distance of zero
MOST_PIXELS = 10_000
RARE = 1e-3  # of the class's area: a colour that covers less in the examples says little
STRENGTH = 4.0  # of the rule's log odds, beside those of the other parts
# The rule's say grows from none to all between these values of its IoU on the examples, and
# between these shares of a query's colours that the examples have too.
EXACT_IOU, SHARED_COLOURS = (0.93, 0.97), (0.5, 0.7)
ENOUGH_AREA = 0.25  # of the class's area in an example, to be sure that a query has the class


def fit_colour_rule(samples: Sequence[Pixels]) -> Encoded:
    """The examples' ``palette``, each colour's ``log_odds``, the class's ``area``, the ``say``."""
    step = max(sum(len(each.labels) for each in samples) // MOST_PIXELS, 1)
    colours = torch.cat([each.colours[::step] for each in samples]).T[None] / COLOUR_RANGE
    inside = torch.cat([each.labels[::step] for each in samples]) == 1
    areas = torch.cat([each.areas[::step] for each in samples])
    areas = areas / areas.sum()
    on, off = (tally(colours, (areas * side)[None], BINS) for side in (inside, ~inside))
    area = on.sum().clamp(min=1e-9)
    log_odds = ((on + RARE * area) / (off + RARE * area)).log()
    drawn = look_up(log_odds, colours[:, :, None]).flatten() > 0
    iou = (areas * (drawn & inside)).sum() / (areas * (drawn | inside)).sum().clamp(min=1e-9)
    say = torch.where(inside.all(), 0.0, _ramp(iou, *EXACT_IOU))
    return {"palette": (on + off)[0], "log_odds": log_odds[0], "area": area, "say": say}


def palette_of(images: Tensor, grid: Shape) -> Tensor:
    """The share of each image that has each colour, from four pixels of each patch."""
    size = 2 * grid[0], 2 * grid[1]
    colours = F.interpolate(images, size, mode="bilinear").flatten(2) / COLOUR_RANGE
    return tally(colours, torch.ones_like(colours[:, 0]) / colours.shape[2], BINS)


def weigh_palette(rule: Encoded, palette: Tensor) -> tuple[Tensor, Tensor]:
    """The rule's say in each image, and its confidence that the image has the class."""
    shared = torch.minimum(palette, rule["palette"]).sum((1, 2, 3))
    found = (palette * rule["log_odds"].tanh().relu()).sum((1, 2, 3))
    say = rule["say"] * _ramp(shared, *SHARED_COLOURS)
    return say, say * (found / (ENOUGH_AREA * rule["area"])).clamp(max=1)


def colour_logits(rule: Encoded, images: Tensor) -> Tensor:
    """N x 1 x H x W: positive on the class's colours, negative on others', 0 on unseen ones."""
    tables = STRENGTH * rule["log_odds"].expand(images.shape[0], -1, -1, -1)
    return look_up(tables, images / COLOUR_RANGE)


def _ramp(values: Tensor, start: float, end: float) -> Tensor:
    return ((values - start) / (end - start)).clamp(0, 1)
