"""Measure a classifier on any sets of class folders.

    python benchmarks/classification_domains.py SETS --strangers PHOTOS

SETS holds SET/CLASS/IMAGE. Each image is encoded once. In each draw, a few random images of each
class are the examples, and the others are the queries. The draws are the same for every model.
With --changed, each query is also classified in other colours or blurred.
"""

import argparse
import itertools
import time
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor

from mmfewshot_ext.apis import FewShotClsInferencer
from mmfewshot_ext.engine.process import keep_freed_memory
from mmfewshot_ext.io.checksums import checksum
from mmfewshot_ext.io.inputs import LeftOut, find_classes
from mmfewshot_ext.labelling.classify import familiarity
from mmfewshot_ext.labelling.folds import choose_folds
from mmfewshot_ext.labelling.progress import progress
from mmfewshot_ext.labelling.queries import Queries
from mmfewshot_ext.models.classifiers import FewShotClassifier
from mmfewshot_ext.structures import unbind

GAMMAS = np.array([0.6, 1.0, 1.6])
BLUR = 0.015
"""The deviation of the Gaussian, as a share of the image's shorter side."""


def recolour(pixels: np.ndarray) -> np.ndarray:
    """Swap red and blue, and give each channel its own gamma, which tints a grey image too."""
    return (255 * (pixels[..., ::-1] / 255) ** GAMMAS).round().astype(np.uint8)


def blur(pixels: np.ndarray) -> np.ndarray:
    return cv2.GaussianBlur(pixels, (0, 0), BLUR * min(pixels.shape[:2]))


def encode(
    classify: FewShotClsInferencer, folder: Path, limit: int | None, changed: bool = False
) -> Tensor:
    """The features of a folder's first images. If ``changed``, they are recoloured or blurred."""
    rows, changes = [], itertools.cycle([recolour, blur])
    for query in itertools.islice(Queries(folder).read(), limit):
        if query.error:
            raise SystemExit(query.error)
        pixels = query.picture.pixels
        if changed:
            pixels = next(changes)(pixels)
        loaded = classify.pipeline({"img": pixels})
        rows.append(classify.model.encode_loaded([loaded], True)[0]["features"])
    return torch.stack(rows)


def draw(classes: list[Tensor], ways: int | None, shots: int, seed: int) -> list[Tensor]:
    """The examples' features and labels, then the queries'.

    A class is images x versions x features. An image's first version is the unchanged one.
    """
    rng = np.random.default_rng([shots, seed])
    chosen = [classes[index] for index in rng.permutation(len(classes))[:ways]]
    shuffled = [rows[rng.permutation(len(rows))] for rows in chosen]
    parts = []
    for role in slice(shots), slice(shots, None):
        groups = [rows[role] for rows in shuffled]
        labels = [label for label, rows in enumerate(groups) for _ in rows]
        parts += [torch.cat(groups), torch.tensor(labels)]
    return [parts[0][:, 0], *parts[1:]]


def measure(
    model: FewShotClassifier, episode: list[Tensor], strangers: Tensor | None, check: bool
) -> dict[str, float]:
    """One draw's figures, in percent."""
    examples, labels, queries, truth = episode
    shots = unbind({"features": examples, "label": labels})
    checksums = [checksum(row.cpu().numpy().tobytes()) for row in examples]
    folds = choose_folds(labels[:, None].tolist(), checksums) if check else []
    support, held_out = model.fit(shots, folds, progress)
    known = familiarity.describe(model, examples) if model.describes_images else None

    def judge(features: Tensor) -> dict[str, Tensor]:
        outputs = model.compare([support], {"features": features})
        figures = {"Score": outputs["scores"].amax(1)}
        if known:
            _, distances = familiarity.compare(model, known, features)
            scores = familiarity.lower_scores(model, outputs, distances)["scores"]
            figures["Score, not lowered"] = figures["Score"]
            figures |= {"Score": scores.amax(1), "Unlike": distances > 1}
        return {"Accuracy": outputs["logits"].argmax(1).cpu() == truth, **figures}

    figures = judge(queries[:, 0])
    if queries.shape[1] > 1:
        for name, values in judge(queries[:, 1]).items():
            figures[f"Half changed: {name}"] = torch.cat([figures[name], values])
    if held_out:
        right = [own.argmax().item() == labels[place] for place, own in held_out.items()]
        figures["Self-check"] = torch.stack(right)
    if known and strangers is not None:
        figures["Strangers unlike"] = familiarity.compare(model, known, strangers)[1] > 1
    return {name: 100 * float(value.float().mean()) for name, value in figures.items()}


def average(rows: list[dict[str, float]]) -> dict[str, float]:
    return {name: float(np.mean([row[name] for row in rows])) for name in rows[0]}


def report(
    model: FewShotClassifier,
    sets: dict[str, list[Tensor]],
    strangers: Tensor | None,
    args: argparse.Namespace,
) -> None:
    """Print a Markdown table for each number of shots."""
    for shots in args.shots:
        table = {}
        for name, classes in sets.items():
            if min(map(len, classes)) <= shots:
                raise SystemExit(f"A class of {name} has too few images for {shots} shots")
            episodes = (draw(classes, args.ways, shots, seed) for seed in range(args.draws))
            table[name] = average([measure(model, x, strangers, args.check) for x in episodes])
        table["Mean"] = average(list(table.values()))
        print(f"\n| {shots}-shot | {' | '.join(table['Mean'])} |")
        print("|---" * (len(table["Mean"]) + 1) + "|")
        for name, row in table.items():
            print(f"| {name} | {' | '.join(f'{value:.1f}' for value in row.values())} |")


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("sets", type=Path, help="a folder of sets, each with class folders")
    parser.add_argument("--shots", type=int, nargs="+", default=[1, 5, 10])
    parser.add_argument("--draws", type=int, default=30)
    parser.add_argument("--ways", type=int, help="the classes in each draw (default: all)")
    parser.add_argument("--images", type=int, help="use only the first images of each class")
    parser.add_argument("--strangers", type=Path, help="images of no class, for --allow-none")
    parser.add_argument("--changed", action="store_true", help="also recolour or blur the queries")
    parser.add_argument("--check", action="store_true", help="also run the self-check")
    parser.add_argument("--model", help="such as dinov2-s_mini-imagenet, the cosine rule alone")
    parser.add_argument("--weights", help="a local copy of the backbone's weights")
    args = parser.parse_args()

    keep_freed_memory()
    classify = FewShotClsInferencer(args.model, args.weights)
    versions = [False, True] if args.changed else [False]

    def encode_class(folder: Path) -> Tensor:
        return torch.stack([encode(classify, folder, args.images, each) for each in versions], 1)

    start = time.process_time()
    sets = {
        folder.name: [encode_class(each) for each in find_classes(folder, LeftOut())]
        for folder in find_classes(args.sets, LeftOut())
    }
    count = len(versions) * sum(len(rows) for classes in sets.values() for rows in classes)
    print(f"Encoded {count} images, in {(time.process_time() - start) / count:.3f} CPU s each")
    strangers = encode(classify, args.strangers, None) if args.strangers else None
    report(classify.model, sets, strangers, args)


if __name__ == "__main__":
    main()
