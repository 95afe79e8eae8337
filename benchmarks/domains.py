"""Score a segmentor on sets of images, beside a random forest and a linear probe.

    python benchmarks/domains.py FOLDER --shots 1 5 20 --methods default forest probe

FOLDER holds one folder for each set, with `images/`, `masks/` and `classes.txt`. In a mask, 0 is
the background, 1, 2, ... are the lines of `classes.txt`, and 255 is ignored. The examples are a
set's first images, and the queries are its last. Intersections and unions are summed for each
class, and then the classes are averaged. A class that no example shows scores 0.
"""

import argparse
import dataclasses
import functools
from pathlib import Path

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image

from mmfewshot_ext.apis import FewShotSegInferencer
from mmfewshot_ext.engine.process import keep_freed_memory

IGNORE = 255
inferencer = functools.cache(FewShotSegInferencer)


def fit_model(name, examples):
    """A segmentor of this project. Like the baselines, it returns a function of an image."""
    segment = inferencer(name)
    images, masks = map(list, zip(*examples, strict=True))
    shown = sorted({int(value) for mask in masks for value in np.unique(mask)} - {0, IGNORE})
    classes = {value: f"class {value}" for value in shown}
    support = segment.encode_support(images, masks, classes=classes, check=False)
    # Without the examples' own masks, the model segments those images too.
    shared = {key: value for key, value in support.shared.items() if not key.startswith("given.")}
    support = dataclasses.replace(support, shared=shared)
    values = np.zeros(256, np.uint8)
    for label, text in support.classes.items():
        values[label] = int(text.split()[1])
    return lambda image: values[segment(image, support)["predictions"][0]]


def fit_on_pixels(describe, classifier, examples, pixels=4000):
    """Train a scikit-learn classifier on a sample of each example's h x w x C features."""
    rng, inputs, labels = np.random.default_rng(0), [], []
    for image, mask in examples:
        features = describe(image)
        small = cv2.resize(mask, features.shape[1::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        chosen = rng.permutation(np.flatnonzero(small != IGNORE))[:pixels]
        inputs.append(features.reshape(small.size, -1)[chosen])
        labels.append(small.ravel()[chosen])
    seen = np.unique(np.concatenate(labels))
    if len(seen) == 1:
        return lambda image: np.full(image.shape[:2], seen[0])
    classifier.fit(np.concatenate(inputs), np.concatenate(labels))

    def predict(image):
        features = describe(image)
        chances = classifier.predict_proba(features.reshape(-1, features.shape[2]))
        chances = cv2.resize(chances.reshape(*features.shape[:2], -1), image.shape[1::-1])
        return classifier.classes_[chances.argmax(2)]

    return predict


def fit_forest(examples):
    """In the manner of ilastik: 30 trees on multiscale filters, at up to 384 pixels."""
    from skimage.feature import multiscale_basic_features
    from sklearn.ensemble import RandomForestClassifier

    def describe(image):
        scale = min(384 / max(image.shape[:2]), 1)
        small = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        return multiscale_basic_features(small, sigma_min=1, sigma_max=8, channel_axis=2)

    return fit_on_pixels(describe, RandomForestClassifier(30, random_state=0), examples)


def fit_probe(examples):
    """In the manner of Convpaint: a linear classifier on DINOv2-S's last block at 448."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    model = inferencer("dinov2-s_pascal-5i").model

    @torch.no_grad()
    def describe(image):
        inputs = F.interpolate(model.prepare([image]), (448, 448), mode="bilinear", antialias=True)
        return model.backbone(inputs)[-1][0].permute(1, 2, 0).cpu().numpy()

    regression = LogisticRegression(C=0.01, class_weight="balanced", max_iter=1000)
    return fit_on_pixels(describe, make_pipeline(StandardScaler(), regression), examples)


def fit(method, examples):
    baselines = {"forest": fit_forest, "probe": fit_probe}
    if method in baselines:
        return baselines[method](examples)
    return fit_model("segment_dinov2-s" if method == "default" else method, examples)


def read_set(folder):
    """Pairs of a BGR image and its mask, in the order of their names."""
    masks = {path.stem: path for path in (folder / "masks").iterdir()}
    return [
        (cv2.imread(str(path)), np.array(Image.open(masks[path.stem])))
        for path in sorted((folder / "images").iterdir())
    ]


def rolled(pair):
    return [np.roll(each, each.shape[1] // 2, axis=1) for each in pair]


def mean_iou(predict, pairs, num_classes):
    counts = np.zeros((num_classes, 2))
    for image, truth in pairs:
        predicted = np.where(truth == IGNORE, 0, predict(image))
        for label in range(1, num_classes + 1):
            ours, theirs = predicted == label, truth == label
            counts[label - 1] += (ours & theirs).sum(), (ours | theirs).sum()
    counts = counts[counts[:, 1] > 0]
    return 100 * np.mean(counts[:, 0] / counts[:, 1])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--shots", type=int, nargs="+", default=[1, 5, 20])
    parser.add_argument("--queries", type=int, default=10, help="how many last images to score")
    parser.add_argument(
        "--methods",
        nargs="+",
        default=["default", "forest", "probe"],
        help="default, forest, probe, or the names of configs",
    )
    parser.add_argument("--again", action="store_true", help="also segment the examples again")
    parser.add_argument(
        "--rolled", action="store_true", help="also roll the queries by half their width"
    )
    args = parser.parse_args()
    keep_freed_memory()
    runs = [(method, shots) for method in args.methods for shots in args.shots]
    kinds = ["", *(f" {kind}" for kind in ("again", "rolled") if getattr(args, kind))]
    print("| Set |", " | ".join(f"{m} {k}{kind}" for m, k in runs for kind in kinds), "|")
    print("|---" * (1 + len(runs) * len(kinds)) + "|")
    rows = []
    for folder in sorted(path.parent for path in args.folder.glob("*/classes.txt")):
        pairs, row = read_set(folder), []
        if len(pairs) < max(args.shots) + args.queries:
            parser.error(f"{folder} has too few images to keep examples and queries apart")
        num_classes = len((folder / "classes.txt").read_text().strip().splitlines())
        for method, shots in runs:
            predict = fit(method, pairs[:shots])
            queries = pairs[-args.queries :]
            scored = {"": queries, " again": pairs[:shots], " rolled": map(rolled, queries)}
            row += [mean_iou(predict, scored[kind], num_classes) for kind in kinds]
        rows.append(row)
        print(f"| `{folder.name}` |", " | ".join(f"{x:.1f}" for x in row), "|", flush=True)
    if not rows:
        parser.error(f"No folder in {args.folder} has a classes.txt")
    print("| Mean |", " | ".join(f"{x:.1f}" for x in np.mean(rows, 0)), "|")


if __name__ == "__main__":
    main()
