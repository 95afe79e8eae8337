"""Time the default segmentor beside that of another checkout, such as an earlier release's.

    OMP_NUM_THREADS=1 python benchmarks/beside_release.py CHECKOUT SET [SET ...]

A SET is a folder with `images/` and either `masks/` or `instances/`. Each side fits the first
example at the size that five examples call for, and segments the fifth image. The sides are two
processes that take turns, and the times are their CPU seconds.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path

import cv2
import numpy as np
import torch
from common import ROOT
from PIL import Image

from mmfewshot_ext.apis import FewShotSegInferencer
from mmfewshot_ext.engine.process import keep_freed_memory
from mmfewshot_ext.models.fitted import scale

EXAMPLES = 5


def read_examples(folder):
    images = [cv2.imread(str(path)) for path in sorted((folder / "images").iterdir())[:EXAMPLES]]
    kind = "masks" if (folder / "masks").is_dir() else "instances"
    masks = [np.array(Image.open(path)) for path in sorted((folder / kind).iterdir())[:EXAMPLES]]
    if kind == "instances":
        masks = [(mask > 0).astype(np.uint8) for mask in masks]
    return images, masks


def labels_in(masks):
    return sorted({int(value) for mask in masks for value in np.unique(mask)} - {0, 255})


def automatic_size(masks):
    by_class = [
        [torch.from_numpy(np.where(mask == 255, mask, mask == label)) for mask in masks]
        for label in labels_in(masks)
    ]
    side = np.median([scale.side_of(mask.shape) for mask in masks])
    return scale.SIZE * scale.choose_zoom(by_class, side)


def serve():
    """For each folder on the standard input, print the seconds of a fit and of a query."""
    keep_freed_memory()
    segment = FewShotSegInferencer()
    with torch.no_grad():
        segment.model.backbone(torch.zeros(1, 3, 448, 448))  # to warm up
    for line in sys.stdin:
        images, masks = read_examples(Path(line.strip()))
        options = {"size": automatic_size(masks), "check": False}
        classes = {label: f"class {label}" for label in labels_in(masks[:1])}
        start = time.process_time()
        support = segment.encode_support(images[:1], masks[:1], classes=classes, **options)
        fitted = time.process_time()
        segment(images[-1], support)
        print(fitted - start, time.process_time() - fitted, flush=True)


def start_side(checkout):
    return subprocess.Popen(
        [sys.executable, "-c", "import beside_release; beside_release.serve()"],
        cwd=Path(__file__).parent,
        env=os.environ | {"PYTHONPATH": str(checkout.resolve())},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def measure(side, folder):
    print(folder.resolve(), file=side.stdin, flush=True)
    return [float(word) for word in side.stdout.readline().split()]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("checkout", type=Path)
    parser.add_argument("sets", type=Path, nargs="+")
    args = parser.parse_args()
    print("| Set | Their fit | Their query | Our fit | Our query |")
    print("|---" * 5 + "|")
    rows = []
    with start_side(args.checkout) as theirs, start_side(ROOT) as ours:
        for folder in args.sets:
            rows.append(measure(theirs, folder) + measure(ours, folder))
            print(f"| `{folder.name}` |", " | ".join(f"{x:.2f}" for x in rows[-1]), "|", flush=True)
    means = np.exp(np.log(rows).mean(0))
    print("| Geometric mean |", " | ".join(f"{x:.2f}" for x in means), "|")


if __name__ == "__main__":
    main()
