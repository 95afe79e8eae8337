"""The measures of one object's shape that take more than its moments."""

import math

import cv2
import numpy as np
from skimage.morphology import skeletonize

_EDGE_MIDDLES = np.array([(-0.5, 0), (0.5, 0), (0, -0.5), (0, 0.5)])
# A line of pixels zigzags. Over all directions, that makes it this much longer than the line.
_ZIGZAG = 8 * math.tan(math.pi / 8) / math.pi
_PINHOLE = 10  # pixels: a smaller hole would add a loop to the skeleton that is not there
_AROUND = np.ones((3, 3), np.uint8)


def skeleton_length(mask: np.ndarray, width: float, height: float) -> float:
    """The length of a mask's skeleton with all its branches, each taken on to the mask's edge.

    A branch that is shorter than the mask is thick comes from a rough edge, and is left out.
    """
    mask = cv2.copyMakeBorder(mask, 1, 1, 1, 1, cv2.BORDER_CONSTANT)
    holes: np.ndarray = cv2.connectedComponents(1 - mask, connectivity=4)[1]
    mask[(holes > 1) & (np.bincount(holes.ravel()) < _PINHOLE)[holes]] = 1
    radius = cv2.distanceTransform(mask, cv2.DIST_L2, cv2.DIST_MASK_5) - 0.5
    skeleton = skeletonize(mask > 0)
    for _ in range(2):  # a spur may fork itself
        skeleton = _without_spurs(skeleton, radius)
    corner, right = skeleton[:-1, :-1], skeleton[:-1, 1:]
    below, across = skeleton[1:, :-1], skeleton[1:, 1:]
    # A diagonal step counts only where two straight ones do not go the same way.
    diagonal = (corner & across & ~(right | below)) | (right & below & ~(corner | across))
    steps = np.count_nonzero(corner & right) * width + np.count_nonzero(corner & below) * height
    steps += np.count_nonzero(diagonal) * math.hypot(width, height)
    open_ends = (2 - _neighbours(skeleton)[skeleton]).clip(0)
    return steps / _ZIGZAG + float(open_ends @ radius[skeleton]) * math.sqrt(width * height)


def _neighbours(skeleton: np.ndarray) -> np.ndarray:
    around = cv2.boxFilter(skeleton.view(np.uint8), -1, (3, 3), normalize=False)
    return around.astype(np.int8) - 1


def _without_spurs(skeleton: np.ndarray, radius: np.ndarray) -> np.ndarray:
    neighbours = _neighbours(skeleton)
    forks = skeleton & (neighbours > 2)
    if not forks.any():
        return skeleton
    branches: np.ndarray = cv2.connectedComponents((skeleton & ~forks).view(np.uint8))[1]
    lengths = np.bincount(branches[skeleton])
    radius_at_fork = np.zeros(len(lengths), np.float32)
    beside_forks = cv2.dilate(np.where(forks, radius, 0), _AROUND)
    np.maximum.at(radius_at_fork, branches[skeleton], beside_forks[skeleton])
    is_spur = np.zeros(len(lengths), bool)
    is_spur[branches[skeleton & (neighbours == 1)]] = True
    is_spur &= lengths < 2 * radius_at_fork
    return skeletonize(skeleton & ~is_spur[branches])


def perimeter_of(mask: np.ndarray, width: float, height: float) -> float:
    """Crofton's formula, from how often lines in four directions cross a mask's edge."""
    mask = cv2.copyMakeBorder(mask, 1, 1, 1, 1, cv2.BORDER_CONSTANT)
    corner, right, below, across = mask[:-1, :-1], mask[:-1, 1:], mask[1:, :-1], mask[1:, 1:]
    diagonal = np.count_nonzero(corner != across) + np.count_nonzero(right != below)
    # Each direction counts by the distance between its lines, and the angle that it stands for.
    angle = math.atan2(height, width)
    total = np.count_nonzero(corner != right) * height * angle
    total += np.count_nonzero(corner != below) * width * (math.pi / 2 - angle)
    total += diagonal * width * height / math.hypot(width, height) * math.pi / 4
    return float(total / 2)


def pixels_in_hull(mask: np.ndarray) -> float:
    """The pixels whose centres lie in the convex hull of a mask's pixel edges."""
    outline = np.concatenate(cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0])
    hull = cv2.convexHull((outline + _EDGE_MIDDLES).reshape(-1, 2).astype(np.float32))[:, 0]
    top = hull[:, 1].argmin()
    x, y = np.concatenate([hull[top:], hull[: top + 1]]).T
    rows, bottom = np.arange(len(mask)), y.argmax()
    right = np.interp(rows, y[: bottom + 1], x[: bottom + 1])
    left = np.interp(rows, y[bottom:][::-1], x[bottom:][::-1])
    return float((np.floor(right + 1e-9) - np.ceil(left - 1e-9) + 1).sum())
