"""How the default models' time grows with ten times the input.

python benchmarks/growth.py VOCdevkit/VOC2012
"""

import argparse
import time
from pathlib import Path

import cv2
import numpy as np

from mmfewshot_ext.apis import FewShotClsInferencer, FewShotSegInferencer
from mmfewshot_ext.engine.process import keep_freed_memory
from mmfewshot_ext.labelling.segment.exports.outlines import Outline
from mmfewshot_ext.labelling.segment.measures import Ruler


def stripes(classes):
    """A mask of 500 x 500 pixels with a stripe for each class, and one of background."""
    return np.tile(np.arange(500) * (classes + 1) // 500, (500, 1)).astype(np.uint8)


def discs(count):
    """A mask of pairs of touching discs, which grows with their number."""
    pair = np.zeros((32, 48), np.uint8)
    for x in (15, 32):
        cv2.circle(pair, (x, 16), 10, 1, -1)
    return np.tile(pair, (count // 100, 50))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("voc", type=Path)
    paths = sorted((parser.parse_args().voc / "JPEGImages").iterdir())[:200]
    photos = [cv2.resize(cv2.imread(str(path)), (500, 500)) for path in paths]
    keep_freed_memory()
    segment, classify = FewShotSegInferencer(), FewShotClsInferencer()

    def fit(examples, classes):
        names = {label: f"class {label}" for label in range(1, classes + 1)}
        masks = [stripes(classes)] * examples
        return segment.encode_support(photos[:examples], masks, classes=names, size=448)

    def measure(count):
        ruler, labels = Ruler.of(support, True, None), discs(count)
        objects = ruler.find(labels)
        return list(ruler.rows(objects, labels.shape, None)), list(map(Outline, objects))

    def fit_classifier(count):
        return classify.encode_support(photos[:count], [f"class {n // 5}" for n in range(count)])

    support = fit(1, 1)
    rows = [
        ("Queries", 10, lambda count: segment(photos[:count], support)),
        ("Examples, with the self-check", 5, lambda count: fit(count, 1)),
        ("Classes in two examples, with the self-check", 2, lambda count: fit(2, count)),
        ("Objects in a mask: split, measured and outlined", 500, measure),
        (
            "Times a panorama is as wide as a photo",
            2,
            lambda n: segment(np.hstack(photos[:n]), support),
        ),
        ("The classifier's examples, five a class, with the self-check", 20, fit_classifier),
    ]
    print("| Input | Size | Seconds | Ten times the size | Ratio |\n" + "|---" * 5 + "|")
    for name, size, work in rows:
        times = []
        for count in (size, 10 * size):
            start = time.perf_counter()
            work(count)
            times.append(time.perf_counter() - start)
        small, large = times
        print(f"| {name} | {size} | {small:.2f} | {large:.1f} | {large / small:.1f} |", flush=True)


if __name__ == "__main__":
    main()
