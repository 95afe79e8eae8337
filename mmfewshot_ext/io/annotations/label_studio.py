"""What is peculiar to the COCO files that Label Studio exports.

It lists each image by a path on its own server, under a name that it has changed. And its importer
adds a rectangle around every polygon, which comes back as an annotation of its own.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import unquote

from mmfewshot_ext.io.inputs import comparable

SPARE_BOXES = "rectangles from Label Studio, in a class that has polygons"

_UPLOAD = re.compile(r"(?:^|[\\/])upload[\\/]\d+[\\/]([0-9a-f]{8}-[^\\/]+)$")
_LOCAL_STORAGE = re.compile(r"/data/local-files/?\?d=(.+)")
_COPY_PREFIX, _UPLOAD_PREFIX = re.compile("^[0-9a-f]{8}__"), re.compile("^[0-9a-f]{8}-")


def is_export(data: Mapping[str, Any]) -> bool:
    """Whether a COCO file says that Label Studio wrote it, or lists an image in its uploads."""
    info = data.get("info")
    if isinstance(info, dict) and info.get("contributor") == "Label Studio":
        return True
    return any(_UPLOAD.search(str(image["file_name"])) for image in data["images"])


def image_path(file_name: str) -> str:
    """A listed image's path. An upload has a copy in the export's folder ``images``."""
    if upload := _UPLOAD.search(file_name):
        return f"images/{upload[1]}"
    if address := _LOCAL_STORAGE.search(file_name):
        return unquote(address[1])
    return file_name


def name_boxes(count: int, image: str) -> list[str]:
    """What a message calls each of an image's rectangles."""
    return [f"rectangle {number} on {image}" for number in range(1, count + 1)]


def is_box(annotation: Mapping[str, Any]) -> bool:
    """Whether an annotation is a rectangle, and not a polygon."""
    return not annotation.get("segmentation")


def outlined_categories(data: Mapping[str, Any]) -> set[str]:
    """The ids of the categories that have a polygon. Their rectangles are taken for the importer's.

    A rectangle need not fit a polygon, since that may have been corrected or deleted.
    """
    return {str(each["category_id"]) for each in data["annotations"] if not is_box(each)}


class OriginalStems:
    """Finds the user's own images, whose ``stems`` these are, by Label Studio's names for them."""

    def __init__(self, stems: Iterable[str]):
        self._stems = set(stems)
        self._as_uploaded: dict[str, list[str]] = defaultdict(list)
        for stem in self._stems:
            # An upload's name keeps only letters, digits, dots, dashes and underscores.
            self._as_uploaded[re.sub(r"[^\w.-]", "", stem.replace(" ", "_"))].append(stem)

    def of(self, listed: str) -> list[str]:
        """The stems that may have become this one. It may have been uploaded, copied, or both."""
        before_copy = comparable(unquote(_COPY_PREFIX.sub("", listed)))
        if before_copy in self._stems:
            return [before_copy]
        if _UPLOAD_PREFIX.match(before_copy):
            return self._as_uploaded.get(_UPLOAD_PREFIX.sub("", before_copy), [])
        return []
