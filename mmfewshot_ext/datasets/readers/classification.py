"""The base class of classification readers."""

import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from mmfewshot_ext.errors import FewShotError, some_of
from mmfewshot_ext.io.files import read_table
from mmfewshot_ext.io.images import read_image

from .base import Reader

Members = dict[str, list[str]]
PARTS = ("train", "val", "test", "hold_out")


class ClsReader(Reader, ABC):
    """Subclasses give :meth:`classes`, and a ``split_file`` or their own :meth:`parts`.

    A class is in one part: ``train``, ``val``, ``test`` or ``hold_out``. The last is for
    datasets without validation classes, and is normally trained on.

    Args:
        data_root: The dataset's top folder.
        hold_out: For tuning: train without the ``hold_out`` classes, and test on them and on
            the ``val`` classes instead of the ``test`` classes.
    """

    split_file: Path

    def __init__(self, data_root: str = ".", hold_out: bool = False):
        super().__init__(data_root)
        self.hold_out = hold_out

    @abstractmethod
    def classes(self) -> Members:
        """The images of every class, by default as paths under ``data_root``."""

    def image(self, image_id: str) -> np.ndarray:
        """H x W x 3 BGR ``uint8``."""
        return read_image(self.data_root / image_id)

    def files(self, image_id: str) -> Sequence[Path]:
        path = self.data_root / image_id
        return [path] if type(self).image is ClsReader.image else ()  # else, ids need not be paths

    def parts(self, names: Iterable[str]) -> dict[str, str]:
        """The part of each class."""
        parts: dict[str, str] = {}
        for name, part in read_table(self.split_file, ["class", "split"]):
            if part.lower() not in PARTS:
                raise FewShotError(f"{self.split_file}: {part!r} is not one of {some_of(PARTS)}")
            if parts.setdefault(unicodedata.normalize("NFC", name), part.lower()) != part.lower():
                raise FewShotError(f"{self.split_file} puts {name} in two splits")
        return parts

    def members(self, split: str) -> Members:
        """The images of the classes of ``"train"``, ``"val"`` or ``"test"``."""
        classes = self.classes()
        if not any(classes.values()):
            raise FewShotError(f"{self.data_root} holds no images in folders of classes")
        wanted = {split}
        if split == "train" and not self.hold_out:
            wanted = {"train", "hold_out"}
        elif split != "train" and self.hold_out:
            wanted = {"val", "hold_out"}
        names = [name for name, part in self.parts(classes).items() if part in wanted]
        missing = [name for name in names if name not in classes]
        if len(missing) == len(names):
            raise FewShotError(
                f"{self.data_root} holds no {split} class. Its {len(classes)} classes are "
                f"{some_of(classes)}"
            )
        if missing:
            self.tell(
                [f"{self.data_root} lacks {len(missing)} {split} classes: {some_of(missing)}"]
            )
        return {name: sorted(classes[name]) for name in names if name in classes}
