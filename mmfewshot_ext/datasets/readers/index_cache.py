"""Indexes of datasets, kept in the user's cache so that dataset folders can be read-only."""

import contextlib
import hashlib
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.io.files import read_json, reading, write_json

VERSION = 1


def cached_index(kind: str, sources: Iterable[Path], build: Callable[[], Any]) -> Any:
    """The JSON value that ``build`` makes, made again whenever one of ``sources`` changes."""
    digest = hashlib.sha256()
    for source in sources:
        with reading(source, "annotations"):
            stat = source.stat()
        stamp = str(source.absolute()), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
        digest.update(ascii(stamp).encode())
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    path = home / "mmfewshot_ext" / f"{kind}-v{VERSION}-{digest.hexdigest()[:32]}.json"
    with contextlib.suppress(FewShotError):  # absent or damaged
        return read_json(path)
    index = build()
    with contextlib.suppress(OSError):  # without a cache, the next start is merely slower
        write_json(path, index, indent=None)
    return index
