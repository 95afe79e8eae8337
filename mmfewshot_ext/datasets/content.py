"""Identifying data by its content, wherever its folder is."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmfewshot_ext.io.files import reading

from .readers import SegReader
from .readers.index_cache import cached_index


def content_digest(reader: Any, image_ids: Sequence[str], about: object) -> str:
    """A digest of images and their labels, and of any plain data ``about`` them.

    Files are read once, and again only when one of them changes. The images of a reader that
    does not name its files are decoded each time.
    """
    digest = hashlib.sha256(json.dumps([about, list(image_ids)]).encode())
    files = list(dict.fromkeys(file for image in image_ids for file in reader.files(image)))
    if files:
        digest.update(cached_index("content", files, lambda: _of_files(files)).encode())
    else:
        for image in image_ids:
            arrays = reader.read(image) if isinstance(reader, SegReader) else [reader.image(image)]
            for array in arrays:
                digest.update(array.tobytes())
    return digest.hexdigest()[:16]


def _of_files(files: Sequence[Path]) -> str:
    digest = hashlib.sha256()
    for path in files:
        with reading(path, "a file of the dataset"), path.open("rb") as file:
            while block := file.read(2**20):
                digest.update(block)
    return digest.hexdigest()
