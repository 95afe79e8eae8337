"""The masks and annotations among a user's ``--masks``, each with the image that it is for."""

import os
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePath, PureWindowsPath

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.io.formats import (
    ANNOTATION_FORMATS,
    ANNOTATION_SUFFIXES,
    IMAGE_SUFFIXES,
    other_format,
    suffix,
)
from mmfewshot_ext.io.images.decoding import ImageLike, Page
from mmfewshot_ext.io.inputs import LeftOut, comparable, identity, walk

from .labelling_tools import (
    YOLO_NAME_FILES,
    Listing,
    find_yolo_names,
    read_annotations,
    read_yolo_names,
)
from .shapes import Shapes

Mask = ImageLike | Page | Shapes
"""What marks the classes in one image: pixels, or shapes."""

_WORDS = "masks?|seg|segmentation|labels?|annotations?|ann|gt|truth"
_MASK_WORD = re.compile(rf"^({_WORDS})[-_. ]|([-_. ]({_WORDS}))+$")
# ilastik names an export after its image and its source. These sources are label maps.
_ILASTIK_SOURCES = (
    "simple segmentation",
    r"(simple segmentation|labels) stage \d+",
    "(blockwise )?object predictions",
    "object[ -]identities",
    "multicut segmentation",
    "tracking-result",
    "manual tracking",
)
_ILASTIK_ENDING = re.compile(rf"_({'|'.join(_ILASTIK_SOURCES)})$")
_ROLE_FOLDERS = frozenset(
    {"images", "img", "imgs", "img_dir", "jpegimages", "..", "."}
    | {"masks", "labels", "annotations", "ann", "ann_dir", "segmentationclass"}
)


def without_mask_word(stem: str) -> str:
    """``a`` for the stems ``a_mask``, ``a_simple segmentation``, ``mask_a`` and ``a.jpg``."""
    if ending := _ILASTIK_ENDING.search(stem):
        return stem[: ending.start()]
    bare = _MASK_WORD.sub("", stem)
    return PurePath(bare).stem if PurePath(bare).suffix in IMAGE_SUFFIXES else bare


def folders_of(path: PurePath) -> tuple[str, ...]:
    """The folders that a file lies in, innermost first, without those that only tell its role."""
    names = map(comparable, reversed(path.parent.parts))
    return tuple(name for name in names if name not in _ROLE_FOLDERS)


@dataclass(eq=False)
class Candidate:
    """A mask or annotation, and what is known of the image that it is for.

    Attributes:
        mask: Its file, which has not been read yet, or its shapes.
        path: Its own path, or the image's path as a COCO or CSV file lists it.
        folders: The innermost folders that the image must lie in, as :func:`folders_of` gives.
        yolo_names: The class names that the user gave for YOLO labels.
        place: All of the image's sub-folders, outermost first, if its folder or list gives them.
    """

    mask: Path | Shapes
    path: PurePath
    folders: tuple[str, ...] = ()
    yolo_names: Mapping[int, str] | None = None
    place: tuple[str, ...] | None = None

    def __str__(self) -> str:
        if isinstance(self.mask, Shapes):
            return f"{self.path.as_posix()} in {self.mask.source}"
        return str(self.mask)

    @property
    def from_label_studio(self) -> bool:
        """Whether it is listed under Label Studio's own name and folder for the image."""
        return isinstance(self.mask, Shapes) and self.mask.from_label_studio

    @property
    def is_readable(self) -> bool:
        """Whether its name is that of a kind of file that is read."""
        known = IMAGE_SUFFIXES | ANNOTATION_SUFFIXES
        return isinstance(self.mask, Shapes) or suffix(self.mask) in known

    def read(self) -> Path | Shapes | Listing:
        """The shapes in its file, or the path itself if that is a mask image."""
        path = self.mask
        if isinstance(path, Shapes):
            return path
        if problem := other_format(path):
            raise FewShotError(f"{problem}: give {ANNOTATION_FORMATS}")
        if suffix(path) not in ANNOTATION_SUFFIXES:
            return path
        names = self.yolo_names
        if names is None and suffix(path) == ".txt" and (file := find_yolo_names(path.parent)):
            names = read_yolo_names(file)
        return read_annotations(path, names)


def candidates_in(item: Path, examples: Collection[object], left_out: LeftOut) -> list[Candidate]:
    """The candidates in a file or a folder.

    Args:
        item: A mask, an annotation file, YOLO's ``data.yaml``, or a folder of masks or annotations.
        examples: The identities of the example images, which may share a folder with their masks.
        left_out: Receives a folder's hidden files.
    """
    if suffix(item) in (".yaml", ".yml") and item.is_file():
        names = read_yolo_names(item)
        labels = [path for path in walk(item.parent, LeftOut()) if suffix(path) == ".txt"]
        return _files_under(item.parent, labels, names)
    if item.is_dir():
        files = walk(item, left_out, results=True)
        return _files_under(item, (path for path in files if identity(path) not in examples))
    if item.name in YOLO_NAME_FILES:  # it is found from the labels beside it
        return []
    if identity(item) in examples:
        raise FewShotError(f"{item} is given as both an image and a mask")
    return opened(Candidate(item, absolute(item)))


def opened(candidate: Candidate) -> list[Candidate]:
    """A candidate for each image of a file that lists many. Any other candidate stays as it is."""
    listing = candidate.read()
    if not isinstance(listing, list):
        return [candidate]
    candidates = []
    for name, shapes in listing:
        path = PureWindowsPath(name)  # which reads both kinds of slash
        may_be_elsewhere = path.root or shapes.from_label_studio  # on another computer, say
        elsewhere = may_be_elsewhere and not os.path.lexists(name)
        if elsewhere:
            candidates.append(Candidate(shapes, path))
        else:
            folders = folders_of(path.relative_to(path.anchor))
            candidates.append(Candidate(shapes, path, folders, place=path.parent.parts))
    return candidates


def _files_under(
    folder: Path, files: Iterable[Path], yolo_names: Mapping[int, str] | None = None
) -> list[Candidate]:
    candidates = []
    for path in files:
        if path.name not in YOLO_NAME_FILES:
            under = path.relative_to(folder)
            place = _yolo_place(under) if suffix(path) == ".txt" else under.parent.parts
            candidates.append(Candidate(path, absolute(path), folders_of(under), yolo_names, place))
    return candidates


def _yolo_place(label: PurePath) -> tuple[str, ...]:
    """The sub-folders of a label's image. YOLO puts ``labels`` for the last ``images`` in them."""
    folders = list(label.parent.parts)
    if "labels" not in folders:
        return tuple(folders)
    last = max(index for index, name in enumerate(folders) if name == "labels")
    folders[last] = "images"
    return tuple(folders[1:] if folders[0] == "images" else folders)


def absolute(path: Path) -> PurePath:
    """The whole path of a file, without following the links in it."""
    return PurePath(os.path.normpath(path.absolute()))
