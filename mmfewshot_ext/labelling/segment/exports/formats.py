"""Results in the formats of labelling tools, with one entry for each object.

Each format is written an image at a time, so memory does not grow with the number of images.
"""

import contextlib
import io
import json
import os
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import IO, Any, ClassVar, NamedTuple

import numpy as np
import yaml
from PIL import Image

from mmfewshot_ext.errors import FewShotError, some_of
from mmfewshot_ext.io.annotations.shapes import Size
from mmfewshot_ext.io.own_files import OwnFiles
from mmfewshot_ext.labelling.segment.objects import paint_ids
from mmfewshot_ext.structures.objects import MaskObject

from .outlines import Outline

FOLDER = "export"
PICTURE = f"{FOLDER}/images/{{}}.png"
"""Where the images go that no tool could open as they are, such as a video's frames."""
YOLO_IMAGES = f"{FOLDER}/yolo/images"
COMMON_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp")


class Exported(NamedTuple):
    """One image and its objects.

    Attributes:
        stem: The name of its results, without a suffix.
        name: Its file's path under the folder of the queries.
        size: Its upright height and width.
        objects: Its objects.
        outlines: Each connected piece of those.
        picture: Gives a file of the image that any tool can open. It may have to write one.
    """

    stem: str
    name: str
    size: Size
    objects: list[MaskObject]
    outlines: list[Outline]
    picture: Callable[[], Path]


class Exporter(ABC):
    """Writes one format, through the record of the result folder.

    Attributes:
        files: The names that it writes, in which ``{}`` stands for an image's stem.
    """

    files: ClassVar[tuple[str, ...]]

    def __init__(self, own_files: OwnFiles, classes: Mapping[int, str]):
        self._own_files, self._classes = own_files, classes

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """Surrounds all calls of :meth:`add`."""
        yield

    @abstractmethod
    def add(self, image: Exported) -> None:
        """Write one image's objects."""

    def notes(self) -> list[str]:
        """Sentences on what a user must know to open the files that were written."""
        return []


class Coco(Exporter):
    """One file. Every object is a polygon, since Label Studio imports no run lengths."""

    files = (f"{FOLDER}/coco.json",)

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        self._images: list[dict[str, Any]] = []
        self._objects = 0
        with self._own_files.open(self.files[0]) as file:
            self._file: IO[bytes] = file
            file.write(b'{"annotations":[')
            yield
            rest = {
                "images": self._images,
                "categories": [
                    {"id": label, "name": name, "supercategory": ""}
                    for label, name in self._classes.items()
                ],
                "info": {"description": "Masks predicted by mmfewshot_ext"},
                "licenses": [],
            }
            file.write(b"\n],\n" + _json(rest).removeprefix(b"{") + b"\n")

    def add(self, image: Exported) -> None:
        (height, width), number = image.size, len(self._images) + 1
        self._images.append(dict(id=number, file_name=image.name, height=height, width=width))
        for outline in image.outlines:
            each = outline.object
            self._objects += 1
            annotation = {
                "id": self._objects,
                "image_id": number,
                "category_id": each.label,
                "area": int(np.count_nonzero(each.mask)),
                "bbox": [each.left, each.top, *each.mask.shape[::-1]],
                "iscrowd": 0,
                "segmentation": [outline.between_pixels().ravel().tolist()],
            }
            separator = b",\n" if self._objects > 1 else b"\n"
            self._file.write(separator + _json(annotation))


class Ids(Exporter):
    """A grey image with each object's number, as Fiji and napari read labels."""

    files = (f"{FOLDER}/ids/{{}}.png", f"{FOLDER}/ids/{{}}.tif")

    def add(self, image: Exported) -> None:
        ids, buffer = paint_ids(image.objects, image.size), io.BytesIO()
        if len(image.objects) <= np.iinfo(np.uint16).max:
            name = self.files[0]
            Image.fromarray(ids.astype(np.uint16)).save(buffer, "PNG", compress_level=1)
        else:
            name = self.files[1]
            Image.fromarray(ids).save(buffer, "TIFF", compression="tiff_adobe_deflate")
        self._own_files.write({name.format(image.stem): buffer.getvalue()})


class LabelMe(Exporter):
    """A file for each image, which points to the image where it lies.

    LabelMe finds a query's file by the query's name, and takes it only if it points to that query.
    """

    files = (f"{FOLDER}/labelme/{{}}.json",)

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        self._has_sub_folders = False
        self._not_found: list[str] = []
        yield

    def notes(self) -> list[str]:
        notes = []
        if self._has_sub_folders:
            notes.append(
                f"{FOLDER}/labelme has sub-folders, which need LabelMe 7.9 or newer. An older one "
                "shows no shapes, or another image's, unless you open each JSON file itself"
            )
        if self._not_found:
            notes.append(
                "LabelMe cannot find these files from their queries, so open each file itself: "
                + some_of(self._not_found, 3)
            )
        return notes

    def add(self, image: Exported) -> None:
        name, picture = self.files[0].format(image.stem), image.picture().absolute()
        is_query = image.picture() != self._own_files.folder / PICTURE.format(image.stem)
        if not is_query or picture.stem != PurePosixPath(name).stem:
            self._not_found.append(name)
        elif "/" in image.stem:
            self._has_sub_folders = True
        with contextlib.suppress(ValueError):  # on Windows, no relative path leads to another drive
            picture = Path(
                os.path.relpath(picture, (self._own_files.folder / name).parent.resolve())
            )
        shapes = [
            {
                "label": self._classes[outline.object.label],
                "points": outline.on_pixels().tolist(),
                "group_id": None,
                "shape_type": "polygon",
                "flags": {},
            }
            for outline in image.outlines
        ]
        contents: dict[str, Any] = dict(version="5.0.0", flags={}, shapes=shapes)
        contents.update(imagePath=picture.as_posix(), imageData=None)
        contents.update(imageHeight=image.size[0], imageWidth=image.size[1])
        self._own_files.write({name: _json(contents) + b"\n"})


class Yolo(Exporter):
    """A dataset in Ultralytics' layout, which needs copies of the images beside the labels."""

    files = (
        f"{FOLDER}/yolo/data.yaml",
        f"{FOLDER}/yolo/labels/{{}}.txt",
        *(f"{YOLO_IMAGES}/{{}}{suffix}" for suffix in COMMON_SUFFIXES),
    )

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        self._numbers = {label: number for number, label in enumerate(self._classes)}
        yield
        data = dict(train="images", val="images", names=dict(enumerate(self._classes.values())))
        self._own_files.write({self.files[0]: yaml.safe_dump(data, sort_keys=False).encode()})

    def add(self, image: Exported) -> None:
        lines = []
        for outline in image.outlines:
            fractions = (outline.inside_pixels() / image.size[::-1]).ravel().tolist()
            corners = " %.7f" * len(fractions) % tuple(fractions)
            lines.append(f"{self._numbers[outline.object.label]}{corners}\n")
        picture = image.picture()
        name = f"{YOLO_IMAGES}/{image.stem}{picture.suffix.lower()}"
        self._own_files.write({yolo_label(name): "".join(lines).encode()})
        if picture.is_file():
            with picture.open("rb") as original, self._own_files.open(name) as copy:
                shutil.copyfileobj(original, copy)


def yolo_label(picture: str) -> str:
    """Where Ultralytics looks for a picture's labels: the last ``images`` becomes ``labels``."""
    before, _, after = picture.rpartition("/images/")
    return str(PurePosixPath(before, "labels", after).with_suffix(".txt"))


def yolo_labels(files: Iterable[str]) -> dict[str, str]:
    """The label file of each picture of the YOLO export that is among these files."""
    return {
        name: yolo_label(name)
        for name in files
        if name.startswith(f"{YOLO_IMAGES}/") and name.endswith(COMMON_SUFFIXES)
    }


def check_yolo_labels(files: Iterable[str]) -> list[str]:
    """The label files that go with these planned files. No two images may share one."""
    stems: dict[str, str] = {}
    for picture, label in yolo_labels(files).items():
        stem = picture.removeprefix(f"{YOLO_IMAGES}/").rpartition(".")[0]
        if stems.setdefault(label, stem) != stem:
            raise FewShotError(
                f"YOLO would read one label file for both {stems[label]} and {stem}: rename the "
                "queries' folders that are called images"
            )
    return list(stems)


EXPORTERS: dict[str, type[Exporter]] = {"coco": Coco, "ids": Ids, "labelme": LabelMe, "yolo": Yolo}


def exporters_for(formats: str | Iterable[str] | None) -> Sequence[type[Exporter]]:
    """The exporters of one format's name, or of several."""
    names = [formats] if isinstance(formats, str) else list(formats or ())
    for name in names:
        if str(name).lower() not in EXPORTERS:
            raise FewShotError(f"Cannot export {name}: the formats are {', '.join(EXPORTERS)}")
    return list(dict.fromkeys(EXPORTERS[name.lower()] for name in names))


def _json(value: object) -> bytes:
    """In ASCII, because some tools read these files in the system's own encoding."""
    return json.dumps(value, separators=(",", ":")).encode()
