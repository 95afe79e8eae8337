"""Reading a folder's results back: each label map as it is now, its objects and its image."""

import functools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse
from skimage import measure

from mmfewshot_ext.io.annotations.masks import is_blank
from mmfewshot_ext.io.annotations.naming import Convention
from mmfewshot_ext.io.images import Picture
from mmfewshot_ext.io.images.decoding import decode
from mmfewshot_ext.labelling.output.journal import Journal
from mmfewshot_ext.labelling.output.saved_result import SavedResult
from mmfewshot_ext.labelling.queries import Queries, Query
from mmfewshot_ext.labelling.support import Support
from mmfewshot_ext.structures import IGNORE

from .labelling_order import unpack
from .measures import Ruler
from .result import PARTS_SUFFIX, ROWS_SUFFIX, Segmentation
from .true_masks import KnownClasses

_NEIGHBOURS: list[tuple[Any, Any]] = [
    (np.s_[:, 1:], np.s_[:, :-1]),
    (np.s_[1:], np.s_[:-1]),
    (np.s_[1:, 1:], np.s_[:-1, :-1]),
    (np.s_[1:, :-1], np.s_[:-1, 1:]),
]


class SavedImages:
    """Reads the results of a ``journal`` that were made with a ``support``."""

    def __init__(self, journal: Journal, support: Support, ruler: Ruler):
        self._journal, self._support, self._ruler = journal, support, ruler
        self._open_name: str | None = None
        self._pages: Iterator[Query] = iter(())
        self.picture = functools.lru_cache(1)(self._picture)

    def ruler(self, saved: SavedResult) -> Ruler:
        """How a result's objects are measured."""
        return self._ruler.for_image(saved.values.get("pixel_size"))

    def is_corrected(self, saved: SavedResult) -> bool:
        """Whether a result's label map is no longer as it was written."""
        return not self._journal.files.owns(saved.files[-1])

    def rows(self, saved: SavedResult) -> list[dict[str, Any]] | None:
        """The rows of a result's objects, if they were saved as this run would measure them."""
        for path in self._own_files(saved, ROWS_SUFFIX):
            measured = json.loads(path.read_bytes())
            if measured["ruler"] == repr(self.ruler(saved)):
                return measured["rows"]
        return None

    def _own_files(self, saved: SavedResult, suffix: str) -> list[Path]:
        names = (name for name in saved.files if name.endswith(suffix))
        return [
            self._journal.files.folder / name for name in filter(self._journal.files.owns, names)
        ]

    def read(self, saved: SavedResult) -> Segmentation:
        """A result from its files. A label map that the user has corrected is read as it is."""
        values, folder = saved.values, self._journal.files.folder
        result = Segmentation(saved.file, confidences=values["confidences"], reused=True)
        result.page, result.ruler = saved.page, self.ruler(saved)
        result.uncertainty, result.is_given = values.get("uncertainty"), "is_given" in values
        if "descriptor" in values:
            result.descriptor = unpack(values["descriptor"])
        for path in self._own_files(saved, PARTS_SUFFIX):
            with np.load(path) as maps:
                result.parts = maps["parts"]
        path = folder / saved.files[-1]
        if not self.is_corrected(saved):
            result.labels = decode(path, str(path)).pixels[..., 0].copy()
            return result
        result.labels, result.is_given = self._read_corrected(path, saved), True
        if result.parts is not None:
            result.parts = _fit_parts(result.parts, result.labels)
        return result

    def _read_corrected(self, path: Path, saved: SavedResult) -> np.ndarray:
        """It may have been saved again in another form, such as RGB."""
        size = saved.values["height"], saved.values["width"]
        stored = decode(path, str(path))
        if stored.pixels.shape[:2] == size and is_blank(stored, str(path)):
            return np.zeros(size, np.uint8)
        masks = KnownClasses([path], self._support.classes, Convention())
        labels = masks.read(0, size, saved.title).label_map()
        return np.where(labels == IGNORE, np.uint8(0), labels)

    def with_picture(self, saved: SavedResult) -> tuple[Any, Picture | None]:
        """A result's input and its picture, unless those are gone. Ask for results in order."""
        source = self._journal.source(saved)
        if saved.name != self._open_name:  # one pass over a video gives all of its frames
            run, inputs = self._journal.queries, [] if source is None else [source]
            self._open_name = saved.name
            self._pages = Queries(inputs, run.bands, slices=run.slices).read(self._support.look)
        return source, self.picture(saved.name, saved.page)

    def _picture(self, name: str, page: int | None) -> Picture | None:
        return next((query.picture for query in self._pages if query.page == page), None)


def _fit_parts(parts: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Objects for a corrected mask. A cut parts an object, and new pixels join what they touch."""
    is_new, is_cut = (labels > 0) & (parts == 0), np.isin(parts, parts[labels == 0])
    pieces = np.where(labels > 0, parts, 0)
    for changed in np.where(is_cut, pieces, 0), np.where(is_new, labels, 0):
        numbers = measure.label(changed)
        pieces = np.where(numbers, numbers + pieces.max(), pieces)
    links = [np.zeros((2, 1), int)]
    for one, other in _NEIGHBOURS:
        touch = (is_new[one] | is_new[other]) & (labels[one] == labels[other])
        links.append(np.stack([pieces[one][touch], pieces[other][touch]]))
    pairs, size = np.concatenate(links, 1), pieces.max() + 1
    graph = sparse.coo_array((np.ones(pairs.shape[1]), tuple(pairs)), (size, size))
    return sparse.csgraph.connected_components(graph, directed=False)[1][pieces]
