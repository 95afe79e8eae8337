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


_STAMP = "version 1: "
IS_OLD = "made_by_0.2.0"
"""Among a result's values. That release read neither units nor a place on a map."""


def read_results(files: OwnFiles) -> list[SavedResult]:
    """The results. In place of its content, each has the size and the time of its input."""
    entries = [note["entry"] for note in files.notes if "entry" in note]
    results = []
    for name, page, path, stamp, written, row, extra, folder, is_listed in entries:
        if "error" not in row:
            values = row | extra | {IS_OLD: True}
            origin = row["file"], page, _STAMP + stamp, None if path == stamp else path, folder
            results.append(
                SavedResult(*origin, name if written else "", written, values, is_listed)
            )
    return results


def with_contents(saved: list[SavedResult], queries: Queries, home: Path) -> list[SavedResult]:
    """Give each such result the content of the file that still has its size, time and name."""
    old = [place for place, each in enumerate(saved) if (each.content or "").startswith(_STAMP)]
    inputs = {_mark(found.source): found for found in queries.inputs if old}
    results = list(saved)
    for place in old:
        result = saved[place]
        stamp = str(result.content).removeprefix(_STAMP)
        found = inputs.get((stamp, result.path and PurePath(result.file).name))
        if found:
            result = result._replace(content=queries.content(found))
        elif result.path and _mark(home / result.path)[0] == stamp:
            result = result._replace(content=content_of(home / result.path))
        results[place] = result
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
