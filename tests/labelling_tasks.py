"""Both tasks behind one interface, with the models that match by colour."""

import csv
import functools
import json
from pathlib import Path

import numpy as np
from colour_models import GREEN, RED, save, write_config
from PIL import Image
from support import command

from mmfewshot_ext.apis import FewShotClsInferencer, FewShotSegInferencer

COLOURS = {"red": RED, "green": GREEN}


def picture(colour, shade=0):
    """A plain image. Each shade has other bytes, and gets the class of its colour."""
    return Image.fromarray(np.full((16, 16, 3), np.add(COLOURS[colour], shade), np.uint8))


def mask(colour):
    return np.full((16, 16), 1 + list(COLOURS).index(colour), np.uint8)


def files_in(folder):
    paths = [path for path in Path(folder).rglob("*") if path.is_file()]
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


class Task:
    def __init__(self, folder):
        self.config = write_config(folder, self.name)
        self.inferencer = self.kind(self.config)

    def save_examples(self, folder="."):
        for colour in COLOURS:
            for shade in range(2):
                save(f"{folder}/examples/{colour}/{colour}{shade}.png", picture(colour, shade))
                save(f"{folder}/masks/{colour}{shade}.png", mask(colour))

    @functools.cached_property
    def support(self):
        colours = [*COLOURS] * 2
        return self.encode([picture(c, place // 2) for place, c in enumerate(colours)], colours)

    def command(self, line):
        words = [*line.split(), *self.example_options.split(), "--model", self.config]
        if "--out" not in line:
            words += ["--out", self.out]
        return command(self.name, *words)


class Segment(Task):
    name, kind, out, listing = "segment", FewShotSegInferencer, "out", "out/summary.json"
    example_options = "--support examples --masks masks --classes red green"

    def encode(self, images, colours):
        masks = [mask(colour) for colour in colours]
        return self.inferencer.encode_support(images, masks, classes=list(COLOURS))

    def encode_folder(self, folder):
        return self.inferencer.encode_support(f"{folder}/examples", f"{folder}/masks")

    def is_checked(self, support):
        return support.check["mIoU"] is not None

    def stream(self, queries, support=None, **options):
        """Each query's file, and whether its result was reused."""
        results = self.inferencer.stream(queries, support or self.support, out_dir="out", **options)
        return [(result.name, result.reused) for result in results]

    def score(self, queries, colours, support):
        return self.inferencer(queries, support, truth=list(map(mask, colours)))["truth"]["images"]

    def listed(self):
        """The file and the class of each row, which must agree with its label map."""
        rows = json.loads(Path(self.listing).read_bytes())["images"]
        found = []
        for row in (row for row in rows if "error" not in row):
            with Image.open(Path("out", row["mask"])) as labels:
                colour = list(COLOURS)[labels.getpixel((8, 8)) - 1]
            assert row["areas"][colour] == 256
            found.append((row["file"], colour))
        return sorted(found)

    def counted(self):
        """The same from the table of objects, once a run has finished."""
        rows = csv.DictReader(Path("out/objects.csv").read_text().splitlines())
        return sorted((row["file"], row["class"]) for row in rows)


class Classify(Task):
    name, kind, out, listing = "classify", FewShotClsInferencer, "out/a.json", "out/a.json"
    example_options = "--support examples"

    def encode(self, images, colours):
        return self.inferencer.encode_support(images, colours)

    def encode_folder(self, folder):
        return self.inferencer.encode_support(f"{folder}/examples")

    def is_checked(self, support):
        return bool(support.check["counts"])

    def stream(self, queries, support=None, **options):
        support = support or self.support
        results = self.inferencer.stream(queries, support, out_file=self.out, **options)
        return [(result["file"], "reused" in result) for result in results]

    def score(self, queries, colours, support):
        for place, (query, colour) in enumerate(zip(queries, colours, strict=True)):
            image = Image.open(query) if isinstance(query, Path) else query
            image = image[..., ::-1] if isinstance(image, np.ndarray) else image
            save(f"truth/{colour}/{place}.png", image)
        return self.inferencer(queries, support, truth="truth")["truth"]["images"]

    def listed(self):
        rows = json.loads(Path(self.listing).read_bytes())
        return sorted((row["file"], row["class"]) for row in rows)

    counted = listed
