"""Measure a classifier on any sets of class folders.

    python benchmarks/classification_domains.py SETS --strangers PHOTOS

SETS holds SET/CLASS/IMAGE. Each image is encoded once. In each draw, a few random images of each
class are the examples, and the others are the queries. The draws are the same for every model.
"""

import argparse
import itertools
import time
from pathlib import Path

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


def encode(classify: FewShotClsInferencer, folder: Path, limit: int | None) -> Tensor:
    """The features of a folder's first images."""
    rows = []
    for query in itertools.islice(Queries(folder).read(), limit):
        if query.error:
            raise SystemExit(query.error)
        loaded = classify.pipeline({"img": query.picture.pixels})
        rows.append(classify.model.encode_loaded([loaded], True)[0]["features"])
    return torch.stack(rows)


def draw(classes: list[Tensor], ways: int | None, shots: int, seed: int) -> list[Tensor]:
    """The examples' features and labels, then the queries'."""
    rng = np.random.default_rng([shots, seed])
    chosen = [classes[index] for index in rng.permutation(len(classes))[:ways]]
    shuffled = [rows[rng.permutation(len(rows))] for rows in chosen]
    parts = []
    for role in slice(shots), slice(shots, None):
        groups = [rows[role] for rows in shuffled]
        labels = [label for label, rows in enumerate(groups) for _ in rows]
        parts += [torch.cat(groups), torch.tensor(labels)]
    return parts


def measure(
    model: FewShotClassifier, episode: list[Tensor], strangers: Tensor | None, check: bool
) -> dict[str, float]:
    """One draw's figures, in percent."""
    examples, labels, queries, truth = episode
    shots = unbind({"features": examples, "label": labels})
    scores = model.compare([model.merge_shots(shots)], {"features": queries})["scores"].cpu()
    figures = {"Accuracy": scores.argmax(1) == truth, "Mean score": scores.amax(1)}
    if check:
        checksums = [checksum(row.cpu().numpy().tobytes()) for row in examples]
        folds = choose_folds(labels[:, None].tolist(), checksums)
        if held_out := model.fit(shots, folds, progress)[1]:
            right = [own.argmax().item() == labels[place] for place, own in held_out.items()]
            figures["Self-check"] = torch.stack(right)
    if strangers is not None:
        about = familiarity.describe(model, examples)
        figures["Members kept"] = familiarity.similarity(model, about, queries) >= about["level"]
        figures["Strangers refused"] = (
            familiarity.similarity(model, about, strangers) < about["level"]
        )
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
    parser.add_argument("--check", action="store_true", help="also run the self-check")
    parser.add_argument("--model", help="such as dinov2-s_mini-imagenet, the cosine rule alone")
    parser.add_argument("--weights", help="a local copy of the backbone's weights")
    args = parser.parse_args()

    keep_freed_memory()
    classify = FewShotClsInferencer(args.model, args.weights)
    start = time.process_time()
    sets = {
        folder.name: [encode(classify, x, args.images) for x in find_classes(folder, LeftOut())]
        for folder in find_classes(args.sets, LeftOut())
    }
    count = sum(len(rows) for classes in sets.values() for rows in classes)
    print(f"Encoded {count} images, in {(time.process_time() - start) / count:.3f} CPU s each")
    strangers = encode(classify, args.strangers, None) if args.strangers else None
    report(classify.model, sets, strangers, args)


if __name__ == "__main__":
    main()
