"""Datasets of image files. They differ in where the files are, and in how classes are split."""

import unicodedata
from collections.abc import Iterable
from pathlib import Path

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.io.files import read_table, reading
from mmfewshot_ext.io.inputs import LeftOut, is_hidden, list_images
from mmfewshot_ext.registry import DATASETS

from .base import SPLITS
from .classification import ClsReader, Members


@DATASETS.register_module()
class ClassFolders(ClsReader):
    """One sub-folder a class.

    Args:
        data_root: The folder of class folders.
        split_file: A CSV file with the columns ``class`` and ``split``. Without one, every
            fourth class by name is for testing, and every eighth is in ``hold_out``.
        hold_out: See :class:`ClsReader`.
    """

    layout: tuple[str, ...] = ("CLASS/IMAGE.jpg",)
    folder = "."
    cycle: tuple[str, ...] = (
        "train",
        "hold_out",
        "train",
        "test",
        "train",
        "train",
        "train",
        "test",
    )

    def __init__(self, data_root: str, split_file: str | None = None, hold_out: bool = False):
        super().__init__(data_root, hold_out)
        if split_file:
            self.split_file = Path(split_file)

    def class_name(self, folder: str) -> str:
        return unicodedata.normalize("NFC", folder)  # macOS stores accents apart

    def classes(self) -> Members:
        classes, left_out = {}, LeftOut()
        for folder in sorted(self.require(self.folder).iterdir()):
            if folder.is_dir() and not (is_hidden(folder) or folder.name.startswith("__")):
                paths = list_images(folder, left_out)
                names = [path.relative_to(self.data_root).as_posix() for path in paths]
                classes[self.class_name(folder.name)] = names
            else:
                left_out.add("not a class folder", folder)
        self.tell(left_out.lines("the dataset's files"))
        return classes

    def parts(self, names: Iterable[str]) -> dict[str, str]:
        if hasattr(self, "split_file"):
            return super().parts(names)
        return {name: self.cycle[place % len(self.cycle)] for place, name in enumerate(names)}


@DATASETS.register_module()
class CUB(ClassFolders):
    """CUB-200-2011 (Wah et al.), split 100 / 50 / 50 as in Chen et al., "A Closer Look"."""

    name = "CUB-200-2011"
    layout = ("images/001.Black_footed_Albatross/...",)
    folder = "images"
    split_file = SPLITS / "cub.csv"

    def class_name(self, folder: str) -> str:
        return folder.split(".")[0]


@DATASETS.register_module()
class DTD(ClassFolders):
    """The Describable Textures Dataset (Cimpoi et al.), split 37 / 10."""

    name = "DTD"
    layout = ("images/banded/...",)
    folder = "images"
    split_file = SPLITS / "dtd.csv"


@DATASETS.register_module()
class StanfordDogs(ClassFolders):
    """Stanford Dogs (Khosla et al.), split 100 / 20. Classes go by their ImageNet ids."""

    name = "Stanford Dogs"
    layout = ("Images/n02085620-Chihuahua/...",)
    folder = "Images"
    split_file = SPLITS / "stanford_dogs.csv"

    def class_name(self, folder: str) -> str:
        return folder.split("-")[0]


@DATASETS.register_module()
class StanfordCars(ClsReader):
    """Stanford Cars (Krause et al.), split 176 / 20. Both of its image sets are used."""

    name = "Stanford Cars"
    layout = (
        "cars_train/",
        "devkit/cars_meta.mat, cars_train_annos.mat",
        "cars_test/ and cars_test_annos_withlabels.mat   (optional)",
    )
    split_file = SPLITS / "stanford_cars.csv"

    def classes(self) -> Members:
        from scipy.io import loadmat

        meta = self.require("devkit/cars_meta.mat")
        self.require("cars_train")
        files = {"cars_train": self.require("devkit/cars_train_annos.mat")}
        for folder in (self.data_root, self.data_root / "devkit"):
            files.update(("cars_test", p) for p in folder.glob("cars_test_annos_withlabels.mat"))
        classes: Members = {}
        with reading(self.data_root / "devkit", "the devkit of Stanford Cars"):
            names = loadmat(meta, squeeze_me=True)["class_names"]
            for images, file in files.items():
                for row in loadmat(file, squeeze_me=True)["annotations"]:
                    name = str(names[row["class"] - 1])
                    classes.setdefault(name, []).append(f"{images}/{row['fname']}")
        return classes


@DATASETS.register_module()
class MiniImageNet(ClsReader):
    """miniImageNet (Vinyals et al.), with Ravi and Larochelle's three CSV files."""

    name = "miniImageNet"
    layout = ("images/n0153282900000005.jpg ...", "train.csv, val.csv, test.csv")

    def classes(self) -> Members:
        self.require("images")
        self._parts: dict[str, str] = {}
        classes: Members = {}
        for part in ("train", "val", "test"):
            file = self.require(f"{part}.csv")
            for image, name in dict.fromkeys(read_table(file, ["filename", "label"])):
                if self._parts.setdefault(name, part) != part:
                    raise FewShotError(f"{file} repeats the {self._parts[name]} class {name}")
                classes.setdefault(name, []).append(f"images/{image}")
        return classes

    def parts(self, names: Iterable[str]) -> dict[str, str]:
        return self._parts
