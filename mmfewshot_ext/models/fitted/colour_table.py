"""Tables with a value for each colour, which are filled and read by linear interpolation.

Colours are scaled so that a table spans -1 to 1 along each of its three axes.
"""

import torch
import torch.nn.functional as F
from torch import Tensor


def tally(colours: Tensor, weights: Tensor, bins: int) -> Tensor:
    """N x bins x bins x bins sums of the N x P ``weights`` of N x 3 x P ``colours``."""
    places = _places(colours, bins)[:, :, None]
    nearness = (1 - (places - torch.arange(bins, device=colours.device)[:, None]).abs()).relu()
    first, second, third = nearness.unbind(1)
    pairs = (first[:, :, None] * second[:, None]).flatten(1, 2)
    return (pairs @ (third * weights[:, None]).mT).reshape(-1, bins, bins, bins)


def look_up(tables: Tensor, colours: Tensor) -> Tensor:
    """N x 1 x H x W values of N x 3 x H x W ``colours``, each image's from its own table.

    ONNX samples only in two dimensions, so a table's planes are laid one under the other.
    """
    bins = tables.shape[1]
    first, second, third = _places(colours, bins).unbind(1)
    plane = first.floor().clamp(max=bins - 2)
    row = plane * bins + second
    points = torch.stack([third * (2 / (bins - 1)) - 1, row * (2 / (bins**2 - bins - 1)) - 1], 3)
    neighbours = torch.stack([tables[:, :-1], tables[:, 1:]], 1).flatten(2, 3)
    lower, upper = F.grid_sample(neighbours, points, align_corners=True).unbind(1)
    return (lower + (first - plane) * (upper - lower))[:, None]


def _places(colours: Tensor, bins: int) -> Tensor:
    return (colours.clamp(-1, 1) + 1) * ((bins - 1) / 2)
