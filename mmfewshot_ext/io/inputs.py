"""Finding users' images and the mask of each, and keeping outputs off them."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
from PIL import Image

from mmfewshot_ext.errors import FewShotError, some_of
from mmfewshot_ext.io.files import PathLike, read_json
from mmfewshot_ext.io.images import ImageLike, describe, list_images
from mmfewshot_ext.io.shapes import Shapes, from_coco, from_labelme, from_table

Images = ImageLike | Iterable[ImageLike]
Annotation = ImageLike | Shapes


def fold(name: str) -> str:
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


def find_images(inputs: Images) -> list[ImageLike]:
    """The inputs in their order, with each folder replaced by the images directly in it."""
    images: list[ImageLike] = []
    for item in as_list(inputs):
        found = list_images(item) if isinstance(item, Path) and item.is_dir() else [item]
        if not found:
            raise FewShotError(f"The folder {item} holds no images")
        images += found
    return images


def find_classes(folder: PathLike) -> tuple[list[ImageLike], list[str]]:
    """The images in a folder of class folders, and the class of each."""
    if not Path(folder).is_dir():
        raise FewShotError(f"{folder} is not a folder of class folders")
    folders = [path for path in sorted(Path(folder).iterdir()) if path.is_dir()]
    classes = [path for path in folders if not path.name.startswith((".", "__MACOSX", "@eaDir"))]
    if not classes:
        raise FewShotError(f"{folder} holds no folders: give each class a folder of examples")
    pairs = [(image, path.name) for path in classes for image in find_images(path)]
    return [image for image, _ in pairs], [name for _, name in pairs]


def pair_masks(images: Sequence[ImageLike], masks: Any, in_order: bool = True) -> list[Annotation]:
    """The mask of each image.

    Args:
        images: From :func:`find_images`.
        masks: Masks, LabelMe files, folders of either, COCO files or CSV files of boxes.
        in_order: Pair as many masks as images by their places, if no stems match.
    """
    given = as_list(masks)
    for item in [*images, *given]:
        if isinstance(item, Path) and not item.exists():
            raise FewShotError(f"{item} does not exist")
    own = {_identity(image) for image in images if isinstance(image, Path)}
    offered = [pair for item in given for pair in _offers(item, own)]
    stems = [fold(image.stem) if isinstance(image, Path) else None for image in images]
    one_each = len(given) == len(images) and [id(m) for _, m in offered] == list(map(id, given))
    if one_each and (in_order or len(images) == 1):
        unrelated = all(stem is None or stem not in stems for stem, _ in offered)
        pairs = zip(stems, offered, strict=True)
        if unrelated or all(None in (a, b) or a == b for a, (b, _) in pairs):
            return [_opened(mask) for _, mask in offered]
    if None in stems or any(stem is None for stem, _ in offered):
        raise FewShotError(
            f"Images or masks without file names pair in order, so each of the {len(images)} "
            f"images needs its own entry in masks, which has {len(given)}"
        )
    by_stem = defaultdict(list)
    for stem, mask in offered:
        by_stem[stem].append(mask)
    for image, stem in zip(images, stems, strict=True):
        if twins := [other for other, s in zip(images, stems, strict=True) if s == stem][1:]:
            raise FewShotError(f"{image} and {twins[0]} have one stem, so would share a mask")
        if not by_stem[stem]:
            raise FewShotError(f"{image} has no mask: nothing in {some_of(given, 3)} has its stem")
        if len(by_stem[stem]) > 1:
            found = some_of(describe(getattr(mask, "source", mask)) for mask in by_stem[stem])
            raise FewShotError(f"{image} has several masks, in {found}")
    return [_opened(by_stem[stem][0]) for stem in stems]


def _offers(item: Annotation, images: set[object]) -> list[tuple[str | None, Annotation]]:
    """The masks in an input, each with the stem of the image that it is for."""
    if not isinstance(item, Path):
        return [(None, item)]
    if item.is_dir():
        labelme = [path for path in sorted(item.iterdir()) if path.suffix.lower() == ".json"]
        masks = [path for path in list_images(item) if _identity(path) not in images]
        return [(fold(path.stem), path) for path in masks + labelme]
    if _identity(item) in images:
        raise FewShotError(f"{item} is given as both an image and a mask")
    data = read_json(item) if item.suffix.lower() == ".json" else None
    if isinstance(data, dict) and "images" in data:
        entries = from_coco(data, item)
    elif item.suffix.lower() == ".csv":
        entries = from_table(item)
    else:
        return [(fold(item.stem), item)]
    return [(fold(PureWindowsPath(file).stem), shapes) for file, shapes in entries]


def _opened(mask: Annotation) -> Annotation:
    if isinstance(mask, Path) and mask.suffix.lower() == ".json":
        return from_labelme(read_json(mask), mask)
    return mask


def _identity(path: Path) -> object:
    """The same for all names of a file, through links and in any letter case."""
    try:
        status = path.stat()
    except OSError:
        return os.path.realpath(path)
    return status.st_dev, status.st_ino


def check_outputs(outputs: Iterable[PathLike], inputs: Iterable[object]) -> None:
    """Refuse to write over any input that is a path, or over a folder."""
    kept = {_identity(Path(item)) for item in inputs if isinstance(item, str | os.PathLike)}
    for path in map(Path, outputs):
        if _identity(Path(os.path.realpath(path))) in kept:
            raise FewShotError(f"The output {path} would overwrite an input: choose another place")
        if path.is_dir():
            raise FewShotError(f"The output {path} is a folder")
