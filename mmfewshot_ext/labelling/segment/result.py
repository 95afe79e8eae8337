"""One query's segmentation, and the files and values that it is saved as."""

import functools
import io
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import cv2
import numpy as np
from PIL import Image

from mmfewshot_ext.io.annotations.result_maps import PALETTE
from mmfewshot_ext.io.images import Picture
from mmfewshot_ext.structures import IGNORE
from mmfewshot_ext.structures.objects import MaskObject
from mmfewshot_ext.visualization.drawing import overlay

from .given import pack_maps
from .measures import Ruler
from .objects import paint_ids

GDAL_NO_DATA = 42113
PARTS_SUFFIX, ROWS_SUFFIX = ".npz", ".row"


@dataclass
class Segmentation:
    """A query's result, or the ``error`` that kept it from having one.

    Attributes:
        name: The query's path, or its place among the inputs.
        labels: H x W ``uint8`` at the upright original size. 0 is the background.
        confidences: By class name, in 0-1, that the class is there at all.
        preview: The query in BGR, shrunk, if overlays were asked for.
        error: What went wrong. If that was only its true mask, the query still has its labels.
        page: The page or frame, from 1, if the query is part of a stack or a video.
        reused: The result was in the output folder already, so the model did not run.
        uncertainty: From 0 to 1, how unsure the model is of the mask, if it can say.
        descriptor: A vector that is alike for images that look alike, if the model gives one.
        ious: By class name, the IoU with the truth in percent, if the image has a true mask.
        ruler: How :meth:`objects` splits and measures.
        is_given: The labels are the user's: the mask of an example, or a corrected label map.
        parts: H x W, a number for each object that is known already, and 0 elsewhere.
        values: The query's bands as its file stores them, for the objects' means.
    """

    name: str
    labels: np.ndarray | None = None
    confidences: dict[str, float] = field(default_factory=dict)
    preview: np.ndarray | None = None
    error: str | None = None
    page: int | None = None
    reused: bool = False
    uncertainty: float | None = None
    descriptor: np.ndarray | None = field(default=None, repr=False)
    ious: dict[str, float] | None = None
    ruler: Ruler | None = field(default=None, repr=False)
    is_given: bool = False
    parts: np.ndarray | None = field(default=None, repr=False)
    values: np.ndarray | None = field(default=None, repr=False)

    @functools.cached_property
    def counted(self) -> list[MaskObject]:
        assert self.ruler is not None and self.labels is not None
        return self.ruler.find(self.labels, self.parts_in_use())

    def parts_in_use(self) -> np.ndarray | None:
        # With --no-split the ruler has no necks, and only the user's own objects stay apart.
        assert self.ruler is not None
        return self.parts if self.is_given or self.ruler.necks else None

    def objects(self) -> list[dict[str, Any]]:
        """Each object's class and measures, under the names of the columns of ``objects.csv``."""
        assert self.ruler is not None and self.labels is not None
        return list(self.ruler.rows(self.counted, self.labels.shape, self.values))

    def ids(self) -> np.ndarray:
        """H x W ``int32``: on each object its number, as :meth:`objects` gives it, and else 0."""
        assert self.labels is not None
        return paint_ids(self.counted, self.labels.shape)

    def overlay(self) -> np.ndarray:
        """The labels drawn over the preview in BGR, with an outline around each object."""
        assert self.preview is not None and self.labels is not None
        return overlay(self.preview, self.labels, self.ids())


def encode_file(result: Segmentation, picture: Picture, name: str) -> bytes:
    """One of a result's files, by its suffix: the overlay, the objects or the label map."""
    if name.endswith(ROWS_SUFFIX):
        return json.dumps({"ruler": repr(result.ruler), "rows": result.objects()}).encode()
    if name.endswith(PARTS_SUFFIX):
        assert result.parts is not None
        return pack_maps(parts=result.parts)
    if name.endswith(".jpg"):
        return cv2.imencode(".jpg", result.overlay())[1].tobytes()
    assert result.labels is not None
    buffer = io.BytesIO()
    if name.endswith(".tif"):
        import tifffile  # slow to import, and seldom needed

        labels = result.labels.copy()
        if picture.missing is not None:
            labels[picture.missing] = IGNORE
        tags = [*picture.map_tags, (GDAL_NO_DATA, "s", 0, str(IGNORE), True)]
        colours = PALETTE.T.astype(np.uint16) * 257
        tifffile.imwrite(
            buffer, labels, colormap=colours, compression="zlib", metadata=None, extratags=tags
        )
    else:
        image = Image.fromarray(result.labels)
        image.putpalette(PALETTE.tobytes())
        image.save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()


def areas_of(labels: np.ndarray, classes: Mapping[int, str]) -> dict[str, int]:
    """The pixels of each class in a label map, by its name."""
    return {name: int(np.count_nonzero(labels == label)) for label, name in classes.items()}
