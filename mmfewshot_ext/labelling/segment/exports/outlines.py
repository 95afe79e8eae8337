"""An object as a polygon that covers exactly its pixels."""

import functools

import cv2
import numpy as np

from mmfewshot_ext.structures.objects import MaskObject


class Outline:
    """The edge of one object, traced once for all formats, on a grid of half pixels.

    Tools disagree on which pixels a polygon covers, so each method suits one way of painting.
    A polygon reaches each hole along a cut of no width, and so leaves it open.

    Attributes:
        object: The object.
    """

    def __init__(self, each: MaskObject):
        self.object = each

    @functools.cached_property
    def _rings(self) -> list[np.ndarray]:
        """The half pixels along the outer edge, and then along each hole."""
        mask, corner = self.object.mask.view(np.uint8), (2 * self.object.left, 2 * self.object.top)
        halves = cv2.resize(mask, None, fx=2, fy=2, interpolation=cv2.INTER_NEAREST)
        rings, _ = cv2.findContours(halves, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE, offset=corner)
        return sorted((ring[:, 0] for ring in rings), key=lambda ring: ring[:, 0].min())

    @functools.cached_property
    def _path(self) -> np.ndarray:
        return _join(self._rings) if len(self._rings) > 1 else self._rings[0]

    def between_pixels(self) -> np.ndarray:
        """N x 2 (x, y), for tools that paint the pixels whose centres lie inside, like COCO's."""
        return _corners((self._path + 1) // 2)

    def on_pixels(self) -> np.ndarray:
        """N x 2 (x, y), for tools that also paint the line itself, like LabelMe."""
        corners = _corners(self._path // 2)
        return corners if len(corners) > 2 else corners[[0, -1, -1]]

    def inside_pixels(self) -> np.ndarray:
        """N x 2 (x, y) just inside the outermost pixels, which suits tools of both kinds."""
        corners = _corners(self._path)
        return corners // 2 + np.where(corners % 2, 0.95, 0.05)


def _corners(path: np.ndarray) -> np.ndarray:
    """A closed path of whole numbers, without the points at which it stays or goes straight on."""
    places = (path[:, 1].astype(np.int64) << 32) + path[:, 0]  # one number is quicker than two
    steps = np.concatenate([places[1:], places[:1]]) - places
    moving = np.flatnonzero(steps)
    if not len(moving):
        return path[:1]
    steps = steps[moving]
    return path[moving[steps != np.concatenate([steps[-1:], steps[:-1]])]]


def _join(rings: list[np.ndarray]) -> np.ndarray:
    """One closed path along all rings. Each hole is cut open to the next edge on its left."""
    points, lengths = np.concatenate(rings), np.array([len(ring) for ring in rings])
    following = np.arange(len(points)) + 1
    following[lengths.cumsum() - 1] -= lengths
    # The steps that cross from one row to another, row by row and from the left.
    rises = points[following, 1] - points[:, 1]
    steps = np.flatnonzero(rises)
    upper_ends = np.where(rises[steps] > 0, steps, following[steps])
    columns = points[steps, 0] + points[following[steps], 0]
    order = np.lexsort((-rises[steps], columns, points[upper_ends, 1]))
    upper_ends, columns = upper_ends[order], columns[order]
    ring_of = np.arange(len(rings)).repeat(lengths)[upper_ends]
    from_left = np.argsort(columns, kind="stable")
    leftmost = from_left[np.unique(ring_of[from_left], return_index=True)[1]]
    # A cut is walked once each way, so its two ends are each visited a second time.
    visits, after = list(range(len(points))), following.tolist()
    for step in leftmost[1:]:
        edge, hole = upper_ends[step - 1], upper_ends[step]
        visits += [hole, edge]
        after += [after[hole], after[edge]]
        after[edge], after[hole] = len(after) - 2, len(after) - 1
    path, visit = [], 0
    for _ in visits:
        path.append(visits[visit])
        visit = after[visit]
    return points[path]
