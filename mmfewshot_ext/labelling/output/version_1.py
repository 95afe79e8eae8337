"""Reading version 1 of the results' record, which 0.2.0 wrote."""

import contextlib
import dataclasses
import zlib
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from mmfewshot_ext.engine.inference import ReadyModel
from mmfewshot_ext.io.checksums import digest
from mmfewshot_ext.io.images import Bands
from mmfewshot_ext.io.own_files import OwnFiles
from mmfewshot_ext.labelling.identity import content_of
from mmfewshot_ext.labelling.queries import Queries
from mmfewshot_ext.labelling.support import Support, check_as_in_version_2

from .saved_result import SavedResult

_DEFAULT_CONFIGS = {
    "segment_dinov2-s": "0c61a373b0021b5bf1d24dc17edf0357832b0a4da73dd8a0f28c0cc9d0c9697a",
    "classify_dinov2-s": "832ac6f4c9744bdc4efd23f88886769144db00abd5f1147564a3e8c22ff8de38",
}
"""The digests of the default configs as 0.2.0 shipped them."""


def read_results(files: OwnFiles, queries: Queries) -> list[SavedResult]:
    """The results, each with the content of the input that still has its size, time and name."""
    entries = [note["entry"] for note in files.notes if "entry" in note]
    inputs = {_mark(found.source): found for found in queries.inputs if entries}
    results = []
    for name, page, path, stamp, written, row, extra, folder, is_listed in entries:
        if "error" in row:
            continue
        path = None if path == stamp else path
        mark = stamp, path and PurePath(row["file"]).name
        content = queries.content(inputs[mark]) if mark in inputs else None
        if path and not content and _mark(files.folder / path)[0] == stamp:
            content = content_of(files.folder / path)
        origin = row["file"], page, content, path, folder, name if written else ""
        results.append(SavedResult(*origin, written, row | extra, is_listed))
    return results


def _mark(source: Any) -> tuple[str | None, str | None]:
    if not isinstance(source, Path):
        return f"pixels {zlib.crc32(np.ascontiguousarray(source).data):08x}", None
    with contextlib.suppress(OSError):
        return f"{source.stat().st_size} {source.stat().st_mtime_ns}", source.name
    return None, source.name


def settings(ready: ReadyModel, support: Support, bands: Bands, **options: Any) -> list[str]:
    """The texts that 0.2.0 may have written for a run with this model, support and options."""
    support = dataclasses.replace(support, shared=support.shared | check_as_in_version_2(support))
    run = [support.checksum(), bands, options]
    return [
        digest({}, [("0.2.0", fingerprint, config), *run])
        for fingerprint in (support.fingerprint, ready.fingerprint)
        for config in (ready.config_digest, _DEFAULT_CONFIGS.get(ready.name))
    ]


def table_options(files: OwnFiles, true_classes: dict[str, Any] | None) -> dict[str, Any]:
    """The options in a table's :func:`settings`: with these true classes, or else the rows' own."""
    entries = [note["entry"][5:7] for note in files.notes if "entry" in note]
    if true_classes is None:
        true_classes = {e["file"]: e["true_class"] for _, e in entries if "true_class" in e}
    columns = [column for row, _ in entries[:1] for column in row if column != "page"]
    return {"columns": columns, "truth": true_classes, "others": []}
