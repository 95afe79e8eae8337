"""The scale at which an image is read.

An image is first read as a whole, with about as many patches as a square of 448 pixels has. For
small or thin objects it is read again, enlarged by a whole number that is called the zoom.
"""

import math
import statistics
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from mmfewshot_ext.structures import IGNORE

PATCH = 14  # pixels along the side of one of DINOv2's patches
VIEW = 32  # patches along the side of one view
SIZE = PATCH * VIEW
LARGEST_AUTOMATIC_ZOOM = 4
ENOUGH_IOU = 0.8  # of a mask that is redrawn with one value for each patch
MOST_EXAMPLE_VIEWS = 200  # which bounds the memory that the examples' features take
LONGEST_STRIP = 8  # views

Shape = tuple[int, int]


def side_of(shape: Sequence[int]) -> float:
    """The side of a square with the image's area. A long strip counts as if it were 2 : 1.

    A strip of a few pixels would then be enlarged without bound. So it is never enlarged to more
    than ``LONGEST_STRIP`` views, unless doubling it already gives more.
    """
    short, long = sorted(shape[-2:])
    return max(math.sqrt(short * min(long, 2 * short)), min(long / LONGEST_STRIP, SIZE / 2))


def patch_grid(shape: Sequence[int], side: float | None = None) -> Shape:
    """The rows and columns of patches, if ``side`` pixels or the image's own side fill a view."""
    scale = VIEW / (side or side_of(shape))
    return max(round(shape[-2] * scale), 1), max(round(shape[-1] * scale), 1)


def rescale(images: Tensor, grid: Shape, zoom: int = 1) -> Tensor:
    """Resize N x C x H x W images to ``zoom`` times a grid of patches, in float32."""
    height, width = (patches * zoom * PATCH for patches in grid)
    if images.shape[2:] == (height, width):
        return images.float()
    if images.shape[2] > 4 * height:  # sample it first, so that a huge image is never copied
        images = F.interpolate(images, (4 * height, 4 * width), mode="nearest-exact")
    planes = images.to(torch.float32, memory_format=torch.contiguous_format).contiguous()
    return F.interpolate(planes, (height, width), mode="bicubic", antialias=True)


def coverage(mask: Tensor, grid: Sequence[int]) -> Tensor:
    """2 x h x w: the shares of each cell of a grid that are background and that are the class."""
    rows, columns = grid
    sides = [
        F.adaptive_avg_pool2d((mask[None] == label).float(), (rows, columns)) for label in (0, 1)
    ]
    return torch.cat(sides)


def redrawn_iou(mask: Tensor, zoom: int) -> float:
    """How well one value for each patch can draw a mask, as an IoU."""
    rows, columns = patch_grid(mask.shape)
    background, inside = coverage(mask, (rows * zoom, columns * zoom))
    lead = F.interpolate((inside - background)[None, None], mask.shape, mode="bilinear")[0, 0]
    drawn, truth = (lead > 0) & (mask != IGNORE), mask == 1
    return ((drawn & truth).sum() / (drawn | truth).sum()).item()


def choose_zoom(masks_by_class: Sequence[Sequence[Tensor]], side: float) -> int:
    """The least zoom at which patches can draw the masks of every class.

    Args:
        masks_by_class: Each class's masks, including those that do not show it.
        side: The usual side of the examples. Beyond a zoom of 2, they are not enlarged.
    """
    affordable = math.isqrt(MOST_EXAMPLE_VIEWS // max(map(len, masks_by_class)))
    largest = max(2, min(round(side / SIZE), affordable, LARGEST_AUTOMATIC_ZOOM))
    zoom = 1
    for masks in masks_by_class:
        shown = [mask for mask in masks if (mask == 1).any()]
        while zoom < largest and statistics.fmean(redrawn_iou(m, zoom) for m in shown) < ENOUGH_IOU:
            zoom += 1
    return zoom
