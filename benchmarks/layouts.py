"""Check that a segmentor goes by what objects look like, and not by where they lie.

    python benchmarks/layouts.py

Each case has two generated examples with one layout, as from a fixed camera. In one query the
classes have changed places, and in the other they have also moved off those places.
"""

import argparse
import colorsys
import math

import cv2
import numpy as np

from mmfewshot_ext.apis import FewShotSegInferencer
from mmfewshot_ext.engine.process import keep_freed_memory

SIDE, GREY, NOISE = 448, 120, 5
CASES = [
    ("hues", 4),
    ("hues", 12),
    ("hues", 30),
    ("colours", 30),
    ("greys", 6),
    ("textures", 4),
    ("shapes", 4),
]


def paints(kind, count):
    """For each class, a colour or a whole image that its object is cut from."""
    if kind == "hues":
        return [220 * np.array(colorsys.hsv_to_rgb(k / count, 0.8, 1)) for k in range(count)]
    if kind == "colours":
        levels = np.stack(np.meshgrid(*[[20, 90, 160, 230]] * 3), 3).reshape(-1, 3)
        return np.random.default_rng(0).permutation(levels)[:count]
    if kind == "greys":
        return np.linspace(10, 240, count)
    if kind == "shapes":
        return [np.array([40, 140, 230])] * count
    y, x = np.mgrid[:SIDE, :SIDE] // 5
    patterns = x % 2, y % 2, (x + y) % 2, (x % 3 > 0) & (y % 3 > 0)
    return [40 + 170 * pattern[..., None] for pattern in patterns]


def draw(kind, order, seed, shift=0.0):
    """An image and its labels, with the classes in this order on a grid, shifted by some cells."""
    across = math.ceil(math.sqrt(len(order)))
    cell = SIDE / (across + 0.5)
    labels = np.zeros((SIDE, SIDE), np.uint8)
    for place, label in enumerate(order):
        centre = (np.array(divmod(place, across)) + 0.5 + shift) * cell
        corners = (3, 4, 10, 60)[label - 1] if kind == "shapes" else 60
        angles = np.arange(corners) * 2 * np.pi / corners
        radii = np.resize([0.4, 0.2 if corners == 10 else 0.4], corners) * cell
        outline = centre + (radii * [np.cos(angles), np.sin(angles)]).T
        cv2.fillPoly(labels, [outline.round().astype(np.int32)], int(label))
    image = np.random.default_rng(seed).normal(0, NOISE, (SIDE, SIDE, 3))
    for label, paint in enumerate([GREY, *paints(kind, len(order))]):
        image += (labels == label)[..., None] * paint
    return image.clip(0, 255).astype(np.uint8), labels


def worst_iou(predicted, truth):
    pairs = [(predicted == label, truth == label) for label in range(1, truth.max() + 1)]
    return 100 * min((ours & theirs).sum() / (ours | theirs).sum() for ours, theirs in pairs)


def score(segment, kind, count):
    """The worst class's IoU in the examples' layout, with places changed, and with them moved."""
    order = np.arange(1, count + 1)
    images, masks = map(list, zip(draw(kind, order, 0), draw(kind, order, 1), strict=True))
    support = segment.encode_support(images, masks, classes=list(map(str, order)), check=False)
    changed = np.roll(order, 1)
    queries = draw(kind, order, 2), draw(kind, changed, 3), draw(kind, changed[::-1], 4, 0.5)
    return [worst_iou(segment(image, support)["predictions"][0], truth) for image, truth in queries]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="segment_dinov2-s")
    args = parser.parse_args()
    keep_freed_memory()
    segment = FewShotSegInferencer(args.model)
    print("| Classes differ in | Classes | Same places | Places changed | Moved |")
    print("|---" * 5 + "|")
    for kind, count in CASES:
        scores = " | ".join(f"{value:.1f}" for value in score(segment, kind, count))
        print(f"| {kind} | {count} | {scores} |", flush=True)


if __name__ == "__main__":
    main()
