"""Omniglot (Lake et al., 2015), with the split of Vinyals et al."""

import functools
import io
import urllib.request
import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath

import numpy as np

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.io.files import atomic_write
from mmfewshot_ext.io.images import read_image
from mmfewshot_ext.registry import DATASETS

from .base import SPLITS
from .classification import ClsReader, Members

URL = "https://raw.githubusercontent.com/brendenlake/omniglot/master/python"
ARCHIVES = ("images_background", "images_evaluation")
TURNS = ("rot000", "rot090", "rot180", "rot270")


@functools.lru_cache(maxsize=len(ARCHIVES))
def _unzipped(path: Path) -> dict[str, bytes]:
    """An archive's images, in memory: forked workers could not share its open file."""
    try:
        with zipfile.ZipFile(path) as archive:
            return {
                name: archive.read(name) for name in archive.namelist() if name.endswith(".png")
            }
    except zipfile.BadZipFile as error:
        raise FewShotError(f"{path} is damaged ({error}): delete it and get it again") from error


@DATASETS.register_module()
class Omniglot(ClsReader):
    """1,200 characters for training and 423 for testing. Each quarter turn is a new class.

    Args:
        data_root: Holds the two archives, or what they unpack to.
        download: Fetch the archives if they are missing.
        url: Where from.
        hold_out: See :class:`ClsReader`. The classes held out are Vinyals' ``val`` list.
    """

    name = "Omniglot"
    layout = (
        "images_background.zip, images_evaluation.zip   (reader.download=True fetches them)",
        "or, unpacked: images_background/ALPHABET/character01/..., images_evaluation/...",
    )
    split_file = SPLITS / "omniglot.csv"

    def __init__(
        self, data_root: str, download: bool = False, url: str = URL, hold_out: bool = False
    ):
        super().__init__(data_root, hold_out)
        self.download = download
        self.url = url
        self._sources: dict[str, Path] = {}

    def classes(self) -> Members:
        classes: Members = {}
        for archive in ARCHIVES:
            if self.download and not any(self.data_root.glob(f"{archive}*")):
                self._fetch(f"{archive}.zip")
            source = self._sources[archive] = self.require(f"{archive}.zip", archive)
            if source.is_dir():
                files = [p.relative_to(self.data_root).as_posix() for p in source.rglob("*.png")]
            else:
                files = list(_unzipped(source))
            for file in files:
                *_, alphabet, character, name = PurePosixPath(file).parts
                for turn in TURNS if not name.startswith(".") else ():
                    classes.setdefault(f"{alphabet}/{character}/{turn}", []).append(
                        f"{file}/{turn}"
                    )
        return classes

    def parts(self, names: Iterable[str]) -> dict[str, str]:
        characters = super().parts(names)
        return {f"{name}/{turn}": part for name, part in characters.items() for turn in TURNS}

    def files(self, image_id: str) -> Sequence[Path]:
        source = self._sources[image_id.split("/")[0]]
        return [self.data_root / image_id.rsplit("/", 1)[0] if source.is_dir() else source]

    def image(self, image_id: str) -> np.ndarray:
        file, turn = image_id.rsplit("/", 1)
        source = self._sources[file.split("/")[0]]
        data = self.data_root / file if source.is_dir() else io.BytesIO(_unzipped(source)[file])
        return np.ascontiguousarray(np.rot90(read_image(data), TURNS.index(turn)))

    def _fetch(self, name: str) -> None:
        try:
            with urllib.request.urlopen(f"{self.url}/{name}", timeout=60) as response:
                data = response.read()
        except OSError as error:
            raise FewShotError(
                f"Cannot download {self.url}/{name} ({error}): put that file in {self.data_root}"
            ) from error
        with atomic_write(self.data_root / name) as file:
            file.write(data)
