"""Finding users' images, counting what is left out, and keeping outputs off the inputs."""

import os
import unicodedata
import warnings
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path, PurePath
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from mmfewshot_ext.errors import FewShotError, some_of
from mmfewshot_ext.io.files import PathLike, check_writable
from mmfewshot_ext.io.formats import IMAGE_SUFFIXES, VIDEO_SUFFIXES, other_format, suffix
from mmfewshot_ext.io.own_files import RECORD, OwnFiles

from .annotations.shapes import Shapes
from .images.decoding import ImageLike, describe

Images = ImageLike | Iterable[ImageLike]

PICTURE_SUFFIXES = IMAGE_SUFFIXES | VIDEO_SUFFIXES
UNKNOWN = "not a kind of image that is read"

_SYSTEM_NAMES = (".", "__MACOSX", "@eaDir")


class LeftOutWarning(UserWarning):
    """Some of the inputs were not used. The commands print the same among their last lines."""


def warn(lines: Iterable[str]) -> None:
    """Give a Python caller a :class:`LeftOutWarning` for each sentence."""
    for line in lines:
        warnings.warn(line, LeftOutWarning, stacklevel=4)


class LeftOut(dict[str, list[str]]):
    """The names of the inputs that were not used, under the reason for each."""

    def add(self, reason: str, item: object) -> None:
        self.setdefault(reason, []).append(str(item))

    def lines(self, among: str) -> list[str]:
        """A sentence for each reason. ``among`` names the inputs, as in "the queries"."""
        return [
            f"Left out {len(names)} of {among} ({reason}): {some_of(names, 3)}"
            for reason, names in self.items()
            if names
        ]


class Found(NamedTuple):
    """One input image, stack or video.

    Attributes:
        source: Its path, or the PIL image or array itself.
        name: What messages call it.
        place: Its path under the folder that it was found in, or ``None`` if it was given itself.
        given: The index of that folder, or of the input itself, in the caller's list.
    """

    source: ImageLike
    name: str
    place: PurePath | None = None
    given: int = 0

    @property
    def folder(self) -> Path | None:
        """The folder that was given, if the image was found in one."""
        if self.place is None or not isinstance(self.source, Path):
            return None
        return self.source.parents[len(self.place.parts) - 1]


def comparable(name: str) -> str:
    """A name as the most lenient file system compares it."""
    return unicodedata.normalize("NFC", name).casefold()


def as_list(inputs: Any) -> list[Any]:
    """One input or several as a list, with paths as ``Path``."""
    single = isinstance(inputs, str | os.PathLike | Image.Image)
    single = single or (isinstance(inputs, np.ndarray) and inputs.ndim < 4)
    items = [inputs] if single or not isinstance(inputs, Iterable) else list(inputs)
    for item in items:
        if not isinstance(item, str | os.PathLike | Image.Image | np.ndarray | Shapes):
            raise FewShotError(f"Expected a path, a PIL image or an array, not {type(item)}")
    return [Path(item) if isinstance(item, str | os.PathLike) else item for item in items]


def is_hidden(path: Path) -> bool:
    """Whether a file or folder is one that systems make for themselves."""
    return path.name.startswith(_SYSTEM_NAMES)


def walk(folder: Path, left_out: LeftOut, results: bool = False) -> Iterator[Path]:
    """The files in a folder in sorted order, and then those of each sub-folder.

    Args:
        folder: Where to start. Links are followed, unless they lead back up.
        left_out: Receives the hidden files, and whatever else is passed over.
        results: Also give the files that ``segment`` wrote. Without this, a result folder inside
            a folder of queries does not turn into more queries.
    """
    pending: list[tuple[Path, frozenset[object]]] = [(folder, frozenset())]
    written: set[Path] = set()
    while pending:
        parent, above = pending.pop()
        if identity(parent) in above:
            continue
        try:
            with os.scandir(parent) as scan:
                entries = sorted((entry.name, _is_folder(entry)) for entry in scan)
        except OSError as error:
            raise FewShotError(f"Cannot list the folder {parent}: {error.strerror}") from error
        if not results and (RECORD, False) in entries:
            written.update(OwnFiles(parent / RECORD).paths())
        folders, above = [], above | {identity(parent)}
        for name, is_folder in entries:
            path = parent / name
            if is_hidden(path):
                if RECORD not in name:
                    left_out.add("hidden", path)
            elif is_folder:
                folders.append((path, above))
            elif path in written:
                left_out.add("results of an earlier run", path)
            else:
                yield path
        pending += reversed(folders)


def _is_folder(entry: os.DirEntry) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # such as two links that lead to each other
        return False


def list_images(folder: Path, left_out: LeftOut) -> list[Path]:
    """The image files in a dataset's folder and its sub-folders."""
    return _with_suffix(walk(folder, left_out, results=True), IMAGE_SUFFIXES, left_out)


def _with_suffix(paths: Iterable[Path], suffixes: Collection[str], left_out: LeftOut) -> list[Path]:
    kept = []
    for path in paths:
        if suffix(path) in suffixes:
            kept.append(path)
        else:
            left_out.add(UNKNOWN if os.path.exists(path) else "a link that leads nowhere", path)
    return kept


def find_images(
    inputs: Images, left_out: LeftOut, keyword: str = "images", videos: bool = True
) -> list[Found]:
    """The inputs in their order, with each folder replaced by the images and videos under it.

    Args:
        inputs: Files, folders, PIL images or arrays.
        left_out: Receives the folders' other files.
        keyword: What messages call the list, for inputs that have no path.
        videos: Take the videos in folders too.
    """
    found = []
    for index, item in enumerate(as_list(inputs)):
        if not (isinstance(item, Path) and os.path.isdir(item)):
            found.append(Found(item, describe(item, f"{keyword}[{index}]"), None, index))
            continue
        files = list(walk(item, left_out))
        images = _with_suffix(files, PICTURE_SUFFIXES if videos else IMAGE_SUFFIXES, left_out)
        if not images:
            problem = next(filter(None, map(other_format, files)), None)
            cause = f": {problem}" if problem else f", only {some_of(files, 3)}" if files else ""
            raise FewShotError(f"The folder {item} holds no images{cause}")
        found += [Found(path, str(path), path.relative_to(item), index) for path in images]
    return found


def find_classes(folder: PathLike, left_out: LeftOut) -> list[Path]:
    """The class folders in a folder. Anything else in it is counted in ``left_out``."""
    if not Path(folder).is_dir():
        raise FewShotError(f"{folder} is not a folder of class folders")
    classes = []
    for path in sorted(Path(folder).iterdir()):
        if path.is_dir() and not is_hidden(path):
            classes.append(path)
        elif RECORD not in path.name:
            left_out.add("hidden" if is_hidden(path) else "not in a class folder", path)
    if not classes:
        raise FewShotError(f"{folder} holds no folders: give each class a folder of examples")
    return classes


def identity(path: Path) -> object:
    """A value that is the same for all names of a file, through links and in any letter case."""
    try:
        status = path.stat()
    except OSError:
        return os.path.realpath(path)
    return status.st_dev, status.st_ino


def check_outputs(outputs: Iterable[PathLike], inputs: Iterable[object]) -> None:
    """Refuse to write over any input that is a path, over a folder, or where writing fails."""
    kept = {identity(Path(item)) for item in inputs if isinstance(item, str | os.PathLike)}
    tried = set()
    for path in map(Path, outputs):
        if identity(Path(os.path.realpath(path))) in kept:
            raise FewShotError(f"The output {path} would overwrite an input: choose another place")
        if path.parent not in tried or os.path.isdir(path):
            check_writable(path)
            tried.add(path.parent)
