"""One query's segmentation, and the folder that a run's results are written to."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, PngImagePlugin

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.io.files import PathLike, atomic_write, write_json
from mmfewshot_ext.io.images import ImageLike, open_image
from mmfewshot_ext.io.inputs import check_outputs, fold
from mmfewshot_ext.visualization.drawing import PALETTE, overlay, write_picture

from .inferencer import in_background

SUMMARY = "summary.json"
SOFTWARE = "mmfewshot_ext"


@dataclass
class Segmentation:
    """A query's result, or the ``error`` that kept it from having one.

    Attributes:
        name: The query's path, or its place among the inputs.
        labels: H x W ``uint8`` at the upright original size. 0 is the background.
        confidences: By class name, in 0-1, that the class is there at all.
        preview: The query in BGR, shrunk, if overlays were asked for.
    """

    name: str
    labels: np.ndarray | None = None
    confidences: dict[str, float] = field(default_factory=dict)
    preview: np.ndarray | None = None
    error: str | None = None

    def overlay(self) -> np.ndarray:
        assert self.preview is not None and self.labels is not None
        return overlay(self.preview, self.labels)


def output_stems(images: Sequence[ImageLike]) -> list[str]:
    """Each image's stem, with -2, -3, ... where an earlier one has it in any letter case."""
    stems = [item.stem if isinstance(item, Path) else f"{i:08}" for i, item in enumerate(images)]
    taken, last = set(map(fold, stems)), dict[str, int]()
    for index, stem in enumerate(stems):
        key = fold(stem)
        if key in last:
            while fold(stems[index]) in taken:
                last[key] += 1
                stems[index] = f"{stem}-{last[key]}"
            taken.add(fold(stems[index]))
        last.setdefault(key, 1)
    return stems


class ResultFolder:
    """Checks, before anything is written, that only earlier results would be replaced."""

    def __init__(self, folder: PathLike, images: Sequence[ImageLike], inputs: Iterable[object]):
        self.folder = Path(folder)
        self.stems = output_stems(images)
        maps = [self.folder / f"{stem}.png" for stem in self.stems]
        overlays = [self.folder / "vis" / f"{stem}.jpg" for stem in self.stems]
        if self.folder.exists() and not self.folder.is_dir():
            raise FewShotError(f"The output {self.folder} is a file, not a folder")
        check_outputs([*maps, *overlays, self.folder / SUMMARY], [*images, *inputs])
        for path in filter(Path.exists, maps):
            with open_image(path, str(path), upright=False) as image:
                if image.info.get("Software") != SOFTWARE:
                    raise FewShotError(
                        f"The output {path} would overwrite a file that is not an earlier "
                        "result: choose another place"
                    )

    def write(
        self, results: Iterable[Segmentation], classes: dict[int, str], about: dict[str, Any]
    ) -> Iterator[Segmentation]:
        """Pass each result on once it is written. The summary lists those, however this ends."""
        rows: list[dict[str, Any]] = []

        def write_one(pair: tuple[str, Segmentation]) -> Segmentation:
            rows.append(self._write(*pair, classes))
            return pair[1]

        legend = [
            {"label": label, "name": name, "colour": f"#{PALETTE[label].tobytes().hex()}"}
            for label, name in classes.items()
        ]
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            yield from in_background(write_one, zip(self.stems, results, strict=True))
        finally:
            if rows:
                write_json(self.folder / SUMMARY, {**about, "classes": legend, "images": rows})

    def _write(self, stem: str, result: Segmentation, classes: dict[int, str]) -> dict[str, Any]:
        if result.labels is None:
            return {"file": result.name, "error": result.error}
        image, info = Image.fromarray(result.labels), PngImagePlugin.PngInfo()
        image.putpalette(PALETTE.tobytes())
        info.add_text("Software", SOFTWARE)
        with atomic_write(self.folder / f"{stem}.png") as file:
            image.save(file, "PNG", compress_level=1, pnginfo=info)
        if result.preview is not None:
            write_picture(self.folder / "vis" / f"{stem}.jpg", result.overlay())
        counts = image.histogram()
        return {
            "file": result.name,
            "mask": f"{stem}.png",
            "width": image.width,
            "height": image.height,
            "confidences": {name: round(value, 4) for name, value in result.confidences.items()},
            "areas": {name: counts[label] for label, name in classes.items()},
        }
