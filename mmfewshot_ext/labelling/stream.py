"""From queries to results: reading, batching and running the model, in one process or several."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from mmengine.utils import apply_to

from mmfewshot_ext.engine.inference import ReadyModel
from mmfewshot_ext.io.images import Look
from mmfewshot_ext.models.base import Entry
from mmfewshot_ext.visualization.drawing import shrink

from .background import read_ahead
from .output.journal import Journal
from .output.saved_result import SavedResult
from .processes import ProcessTeam
from .queries import Queries, Query

Predict = Callable[[Any, Entry], Any]
"""Takes the model and an encoded query to its prediction. Another process may run it."""


class Result(NamedTuple):
    """A query with its ``prediction``, with a ``saved`` result of an earlier run, or an error.

    The query's picture is then shrunk for an overlay, or has no pixels if none is wanted.
    """

    query: Query
    prediction: Any = None
    saved: SavedResult | None = None


def label_queries(
    ready: ReadyModel,
    team: ProcessTeam | None,
    queries: Queries,
    predict: Predict,
    batch_size: int,
    journal: Journal | None,
    examples: Look | None = None,
    previews: bool = False,
    reads_all: bool = False,
    checksums: bool = False,
    must_predict: Callable[[SavedResult], bool] = lambda _: False,
) -> Iterator[Result]:
    """Each query's result in order. Files are read on a second thread, one batch ahead.

    A query whose result is in its place in the ``journal`` is read only with ``reads_all``. The
    model runs on one whose result is saved only if it ``must_predict``.
    """

    def load(query: Query) -> tuple[Result, Entry | None]:
        saved = journal.lookup(query) if journal and not query.error else None
        if not query.picture:
            return Result(query, saved=saved), None
        image = query.picture.pixels
        preview = shrink(image) if previews else np.empty((0, 0, 3), np.uint8)
        picture = query.picture._replace(pixels=preview)
        result = Result(query._replace(picture=picture), saved=saved)
        if saved and not must_predict(saved):
            return result, None
        return result, Entry(ready.pipeline({"img": image}), {})

    def is_done(query: Query) -> bool:
        return bool(journal and journal.lookup(query) and journal.has(query) and not reads_all)

    read = queries.read(examples, is_done, checksums)
    processes = team.size if team else 1
    if team:
        team.ask(_keep_predict, [(predict,)] * processes)
    with contextlib.closing(read_ahead(map(load, read), processes * batch_size)) as loaded:
        while group := list(itertools.islice(loaded, processes * batch_size)):
            results, entries = zip(*group, strict=True)
            if team:
                starts = range(0, processes * batch_size, batch_size)
                batches = [(entries[start : start + batch_size],) for start in starts]
                predictions = list(itertools.chain(*team.ask(_predict_for_team, batches)))
                del batches
            else:
                predictions = _predict_batch(ready.model, entries, predict)
            del group, entries  # hold no image for longer than its turn
            for result in results:
                yield result._replace(prediction=predictions.pop(0))


@torch.no_grad()
def _predict_batch(model: Any, batch: tuple[Entry | None, ...], predict: Predict) -> list[Any]:
    """Encode a batch, in one pass for each size of image, and predict each of its queries."""
    by_size: dict[tuple, list[Entry]] = {}
    for entry in filter(None, batch):
        by_size.setdefault(entry.loaded["img"].shape, []).append(entry)
    for entries in by_size.values():
        images = model.prepare([entry.loaded["img"] for entry in entries])
        for key, rows in model.encode_query(images).items():
            for entry, row in zip(entries, rows.split(1), strict=True):
                entry.encoded[key] = row
    return [entry and predict(model, entry) for entry in batch]


def _keep_predict(state: dict[str, Any], predict: Predict) -> None:
    state["predict"] = predict


def _predict_for_team(state: dict[str, Any], batch: tuple[Entry | None, ...]) -> list[Any]:
    """The answer travels to another process, so its tensors must leave this one's GPU."""
    predictions = _predict_batch(state["model"], batch, state["predict"])
    return apply_to(predictions, torch.is_tensor, torch.Tensor.cpu)
