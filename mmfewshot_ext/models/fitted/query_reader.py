"""Segmenting a query of any size, in windows that each show about as much as an example."""

import logging
import math
from collections.abc import Iterator, Mapping
from typing import Any

import torch
import torch.nn.functional as F
from mmengine.structures import PixelData
from mmseg.structures import SegDataSample
from torch import Tensor

from mmfewshot_ext.forecast import Forecast
from mmfewshot_ext.structures import Encoded

from . import scale, views
from .class_model import FLOOR, Evidence, View, decide, gather_evidence
from .colour_rule import palette_of
from .legacy import reading_of
from .pixel_features import appearance_of, variance_of
from .rims import rims_in
from .scale import Shape
from .specks import clear_specks
from .tiles import Tile, cut

SIMILAR_SIDES = 1.4  # images whose sides differ by less than this factor are read alike
NARROW_BONUS = 0.04  # a small window shows fewer kinds of thing, so it matches a little less
PIXEL_MARGIN = 4  # patches around a window that cover the reach of the pixels' filters


class QueryReader:
    """Reads one query, or for :meth:`outputs` a batch, on behalf of a :class:`FittedSegmentor`.

    Args:
        model: The segmentor.
        image: The normalised query.
        whole: Its :meth:`first_view`.
        detail: The detail of that view, if it is known.
    """

    def __init__(self, model: Any, image: Tensor, whole: Tensor, detail: Tensor | None = None):
        self.model, self.image, self.whole, self.detail = model, image, whole, detail
        self.own_grid = scale.patch_grid(image.shape)

    @staticmethod
    def first_view(backbone: Any, images: Tensor) -> Tensor:
        """The view of the whole image, or of the middle window of a long strip."""
        window = _middle(scale.patch_grid(images.shape))
        return views.read_whole(backbone, window.crop(images), window.shape)

    def choose_grid(self, supports: Mapping[int, Encoded]) -> Shape:
        """The grid of patches on which the query's objects are as large as the examples' were.

        A query with many more pixels than the examples may be a sharper picture of a scene like
        theirs, or a wider scene at their resolution. One window of each reading is compared with
        the examples, and the more similar reading wins. The same goes for a much smaller query.
        """
        side = next(iter(supports.values()))["side"].item()
        if 1 / SIMILAR_SIDES < scale.side_of(self.image.shape) / side < SIMILAR_SIDES:
            return self.own_grid

        def likeness(grid: Shape) -> float:
            whole = self._whole(_middle(grid))
            cosines = (views.similarities(whole, each["remembered"]) for each in supports.values())
            # Looking both ways keeps a window of plain background from winning.
            return max((each.amax(1).mean() + each.amax(2).mean()).item() for each in cosines)

        same_resolution = scale.patch_grid(self.image.shape, side)
        bonus = NARROW_BONUS if same_resolution > self.own_grid else 0
        keeps_resolution = likeness(same_resolution) + bonus > likeness(self.own_grid)
        return same_resolution if keeps_resolution else self.own_grid

    def outputs(self, support: Encoded) -> Encoded:
        """What ``compare`` returns, with all the pixels decided at once."""
        evidence = self._evidence({1: support}, self.own_grid)
        everything = Tile(self.own_grid, *map(range, self.own_grid))
        return self._decide({1: support}, evidence, everything, self._variance())[1]

    def segment(
        self,
        supports: Mapping[int, Encoded],
        grid: Shape,
        threshold: float | None = None,
        details: bool = False,
    ) -> SegDataSample:
        """Gather the evidence of all windows, and then decide their pixels one window at a time."""
        with_rims = {**supports, **rims_in(supports)}
        evidence, variance = self._evidence(with_rims, grid), self._variance()
        shape, canvases = tuple(self.image.shape[2:]), {}
        rims = {
            -label: self.image.new_zeros(shape, dtype=torch.uint8)
            for label in with_rims
            if label < 0
        }
        doubtful = marked = self.whole.new_zeros(())
        for core in cut(grid):
            window = core.grown(PIXEL_MARGIN)
            outputs = self._decide(with_rims, evidence, window, variance)
            of_rims = {label: outputs.pop(-label)["logits"][0] for label in rims}
            for each in outputs.values():
                chance = (each["logits"].exp() - FLOOR).clamp(min=0)
                doubtful, marked = doubtful + chance.amin(1).sum(), marked + chance[:, 1].sum()
            read_at = next(iter(outputs.values()))["logits"].shape[2:]
            loaded = dict.fromkeys(("img_shape", "pad_shape"), read_at)
            loaded["ori_shape"] = window.crop(self.image).shape[2:]
            for label, logits in of_rims.items():
                chances = (255 * self.model.margin(logits, loaded).sigmoid()).byte()
                core.crop(rims[label]).copy_(_core_of(chances, core, window, shape))
            sample = self.model.postprocess(outputs, loaded, threshold, details)
            for name in ("pred_sem_seg", "seg_logits") if details else ("pred_sem_seg",):
                values = sample.get(name).data
                if name not in canvases:
                    canvases[name] = values.new_zeros(len(values), *shape)
                core.crop(canvases[name]).copy_(_core_of(values, core, window, shape))
        small = {label: each["small_object"].item() for label, each in supports.items()}
        view_area = math.prod(shape) / math.prod(grid) * scale.VIEW**2
        canvases["pred_sem_seg"] = clear_specks(canvases["pred_sem_seg"][0], small, view_area)[None]
        result = SegDataSample(metainfo={"ori_shape": shape, "img_shape": shape})
        result.set_data({name: PixelData(data=values) for name, values in canvases.items()})
        result.confidences = sample.confidences  # which come from the evidence of all windows
        result.familiarity = min(evidence[label].familiarity.item() for label in supports)
        result.rims, result.view_area = rims, view_area
        result.uncertainty = (doubtful / (marked + 1)).item()
        result.descriptor = F.normalize(self.whole[0, -1].mean((1, 2)), dim=0)
        if details:
            result.outputs = {
                label: {key: value for key, value in each.items() if key != "logits"}
                for label, each in sample.outputs.items()
            }
        return result

    def _whole(self, window: Tile) -> Tensor:
        if window == _middle(self.own_grid) and window.shape == self.whole.shape[3:]:
            return self.whole
        return views.read_whole(self.model.backbone, window.crop(self.image), window.shape)

    def _evidence(self, supports: Mapping[int, Encoded], grid: Shape) -> dict[int, Evidence]:
        matcher, windows = self.model.matcher, [tile.grown() for tile in cut(grid)]
        parts: dict[int, list[Evidence]] = {label: [] for label in supports}
        backbone, reading = self.model.backbone, reading_of(next(iter(supports.values())))
        for window in _announced(windows):
            pixels, whole = window.crop(self.image), self._whole(window)
            detail = self.detail if whole is self.whole else None
            if detail is None:
                detail = views.read_detail(backbone, whole, pixels, _zoom(supports), reading)
            small = scale.rescale(pixels, window.shape)
            features = views.patch_features(whole, detail, reading)
            matching = matcher.encode_query(whole[:, -1], small)
            view = View(whole, features, matching, palette_of(small, window.shape))
            for label, support in supports.items():
                parts[label].append(gather_evidence(matcher, support, view))
        return {label: Evidence.joined(windows, own) for label, own in parts.items()}

    def _variance(self) -> Tensor:
        return variance_of(scale.rescale(self.image, self.own_grid))

    def _decide(
        self,
        supports: Mapping[int, Encoded],
        evidence: Mapping[int, Evidence],
        window: Tile,
        variance: Tensor,
    ) -> dict[int, Encoded]:
        # The filters take small differences of large values, which half precision would lose.
        with torch.autocast(self.image.device.type, enabled=False):
            pixels = scale.rescale(window.crop(self.image), window.shape, _zoom(supports))
            appearance = appearance_of(pixels)
            return {
                label: decide(
                    self.model.matcher, each, evidence[label].within(window), appearance, variance
                )
                for label, each in supports.items()
            }


def _announced(windows: list[Tile]) -> Iterator[Tile]:
    """The same windows, with a warning if reading them turns out to take long."""
    if len(windows) == 1:  # as in an exported graph, which has no clock
        yield from windows
        return
    forecast = Forecast(len(windows))
    for window in windows:
        yield window
        if left := forecast.step():
            logging.getLogger(__name__).warning(
                "This image shows far more than an example does, so it is read in %d windows: "
                "about %s to go. Examples that show more would be quicker",
                len(windows),
                left,
            )


def _zoom(supports: Mapping[int, Encoded]) -> int:
    return len(next(iter(supports.values()))["zoom"])


def _middle(grid: Shape) -> Tile:
    """The window in the middle of a grid, which is all of it if the grid is one view."""
    rows, columns = (
        range(length)
        if round(length / scale.VIEW) <= 1
        else range((length - scale.VIEW) // 2, (length + scale.VIEW) // 2)
        for length in grid
    )
    return Tile(grid, rows, columns)


def _core_of(values: Tensor, core: Tile, window: Tile, shape: tuple[int, ...]) -> Tensor:
    """The part of a window's maps that lies in its core, for an image of this shape."""
    rows, columns = (
        slice(inner.start - outer.start, inner.stop - outer.start)
        for inner, outer in zip(core.bounds(shape), window.bounds(shape), strict=True)
    )
    return values[..., rows, columns]
