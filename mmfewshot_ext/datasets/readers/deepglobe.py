"""DeepGlobe's land cover (Demir et al., 2018), in the tiles of PATNet's benchmark."""

import io
import itertools
from pathlib import Path

import cv2
import numpy as np

from mmfewshot_ext.io.images import read_image
from mmfewshot_ext.registry import DATASETS

from .binary_masks import BENCHMARK_SIZE, BinaryMaskReader, Pair, files_by_name, read_mask
from .index_cache import cached_index

# Each class's RGB colour as three bits, in the order of PATNet's folders 1 to 6.
COLOURS = {
    "agriculture": 0b110,
    "urban": 0b011,
    "rangeland": 0b101,
    "forest": 0b010,
    "water": 0b001,
    "barren": 0b111,
}
GRID = 6  # tiles along a scene's side
LEAST_SHARE = 0.048  # of a tile, for its rarest colour


@DATASETS.register_module()
class Deepglobe(BinaryMaskReader):
    """Reads the tiles that PATNet's authors prepared, or cuts the original scenes as they did.

    A scene gives 6 x 6 tiles. A tile is kept if it has several colours, counting black for
    unknown land, and each covers more than 4.8 % of it.

    Args:
        data_root: The folder that holds ``train``, or the class folders ``1`` to ``6``.
        size: See :class:`BinaryMaskReader`.
    """

    name = "Deepglobe"
    layout = (
        "train/NUMBER_sat.jpg, NUMBER_mask.png",
        "or, as tiles: 1/test/origin/NAME.jpg, 1/test/groundtruth/NAME.png, 2/...",
    )

    def __init__(self, data_root: str = "data/Deepglobe", size: int | None = BENCHMARK_SIZE):
        super().__init__(list(COLOURS), data_root, size)
        self.places: dict[str, tuple[int, int]] = {}  # of the tiles that are cut from scenes
        self._last_mask: dict[Path, np.ndarray] = {}  # indexing reads a scene's tiles in a row

    def find_pairs(self) -> dict[str, Pair]:
        has_scenes = self.require("train", *"123456").name == "train"
        return self._tiles_of_scenes() if has_scenes else self._prepared_tiles()

    def _prepared_tiles(self) -> dict[str, Pair]:
        pairs: dict[str, Pair] = {}
        for number, class_name in enumerate(self.classes, 1):
            folder = self.data_root / str(number) / "test"
            images = files_by_name(folder / "origin", ".jpg")
            found = self.paired(images, files_by_name(folder / "groundtruth", ".png"))
            pairs |= {f"{class_name}/{name}": pair for name, pair in found.items()}
        return pairs

    def _tiles_of_scenes(self) -> dict[str, Pair]:
        folder = self.data_root / "train"
        scenes = self.paired(files_by_name(folder, "_sat.jpg"), files_by_name(folder, "_mask.png"))
        index = cached_index(
            "deepglobe",
            (pair.mask for pair in scenes.values()),
            lambda: [_kept_tiles(read_mask(pair.mask, "RGB")) for pair in scenes.values()],
        )
        pairs = {}
        for (scene, pair), tiles in zip(scenes.items(), index, strict=True):
            for class_name, row, column in tiles:
                image_id = f"{class_name}/{scene}_{row}{column}"
                pairs[image_id] = pair
                self.places[image_id] = row, column
        return pairs

    def stored_image(self, image_id: str) -> np.ndarray:
        image = super().stored_image(image_id)
        if image_id not in self.places:
            return image
        # The benchmark's tiles were saved as JPEG, which changes their pixels a little.
        _, saved = cv2.imencode(".jpg", _tile(image, *self.places[image_id]))
        return read_image(io.BytesIO(saved.tobytes()))

    def stored_mask(self, image_id: str) -> np.ndarray:
        path = self.pairs[image_id].mask
        if image_id not in self.places:
            return super().stored_mask(image_id)
        if path not in self._last_mask:
            self._last_mask = {path: read_mask(path, "RGB")}
        colours = _colours(_tile(self._last_mask[path], *self.places[image_id]))
        return colours == COLOURS[image_id.partition("/")[0]]


def _tile(scene: np.ndarray, row: int, column: int) -> np.ndarray:
    height, width = scene.shape[:2]
    rows = slice(row * height // GRID, (row + 1) * height // GRID)
    columns = slice(column * width // GRID, (column + 1) * width // GRID)
    return scene[rows, columns]


def _colours(mask: np.ndarray) -> np.ndarray:
    """Each pixel's colour as three bits."""
    red, green, blue = np.moveaxis(mask >= 128, -1, 0).view(np.uint8)
    return red << 2 | green << 1 | blue


def _kept_tiles(mask: np.ndarray) -> list[tuple[str, int, int]]:
    """The class, row and column of each of a scene's images in the benchmark."""
    kept = []
    for row, column in itertools.product(range(GRID), repeat=2):
        colours = _colours(_tile(mask, row, column))
        shares = np.bincount(colours.ravel(), minlength=8) / colours.size
        if LEAST_SHARE < shares[shares > 0].min() < 1:
            kept += [(name, row, column) for name, colour in COLOURS.items() if shares[colour]]
    return kept
