"""Measure what docs/answers.md says of the self-check, the counts, the exports and the order.

    python benchmarks/answers.py DOMAINS WORK_DIR [--draws 4] [--size 448]

DOMAINS holds a folder for each set, with 30 `images/`, their `masks/` and `classes.txt`. The first
20 are the pool of examples and the last 10 are the queries. A set with `instances/` is counted too.
The backbone's outputs (several GB) and each score are kept in WORK_DIR, so a run can be taken up
again. Delete its `*.json` files after a change to the model.
"""

import argparse
import functools
import hashlib
import json
from pathlib import Path

import numpy as np
import torch
from common import time_calls
from PIL import Image
from scipy import stats

from mmfewshot_ext.apis import FewShotSegInferencer
from mmfewshot_ext.engine.process import keep_freed_memory
from mmfewshot_ext.labelling.segment.examples import Examples
from mmfewshot_ext.labelling.segment.folder import ResultFolder
from mmfewshot_ext.labelling.segment.labelling_order import labelling_order
from mmfewshot_ext.labelling.segment.measures import Ruler

POOL, QUERIES = range(20), range(20, 30)
EXPORTS = {"coco": "coco.json", "labelme": "labelme", "yolo": "yolo/data.yaml"}


def keep_outputs(backbone, folder):
    """Let the backbone see each picture once, however often the examples are fitted."""
    forward = backbone.forward
    folder.mkdir(parents=True, exist_ok=True)

    def remembered(images, *blocks):
        about = repr((images.shape, blocks)).encode()
        path = folder / hashlib.sha1(about + images.cpu().numpy().tobytes()).hexdigest()
        if not path.exists():
            torch.save(forward(images, *blocks), folder / "draft")
            (folder / "draft").replace(path)
        return torch.load(path)

    backbone.forward = remembered


class Domain:
    def __init__(self, folder, segment, work):
        self.folder, self.segment, self.work = folder, segment, work / folder.name
        self.names = (folder / "classes.txt").read_text().splitlines()

    def files(self, kind, numbers):
        paths = sorted((self.folder / kind).iterdir())
        return [paths[number] for number in numbers]

    def kept(self, name, compute):
        path = self.work / f"{name}.json"
        if not path.exists():
            self.work.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(compute()))
        return json.loads(path.read_text())

    def support(self, numbers, **options):
        masks = self.files("masks", numbers)
        shown = {int(value) for path in masks for value in np.unique(Image.open(path))}
        classes = {label: name for label, name in enumerate(self.names, 1) if label in shown}
        images = self.files("images", numbers)
        return self.segment.encode_support(images, masks, classes=classes, **options)

    def score(self, support, **options):
        """The queries' mIoU, in which a class that no example shows scores 0."""
        images, masks = self.files("images", QUERIES), self.files("masks", QUERIES)
        by_class = self.segment(images, support, truth=masks, **options)["truth"]["classes"]
        shown = {int(value) for path in masks for value in np.unique(Image.open(path))}
        names = [n for label, n in enumerate(self.names, 1) if label in shown or n in by_class]
        return float(np.mean([by_class.get(name, {"IoU": 0})["IoU"] for name in names]))

    def check(self, seconds):
        """From five examples: the self-check, the queries' score, and what the outputs cost."""
        support, out = self.support(range(5)), self.work / "results"
        seconds.clear()
        queries = self.score(support, out_dir=out, export=list(EXPORTS), overwrite=True)
        wrong = 0
        for path in EXPORTS.values():
            examples = Examples(
                self.files("images", QUERIES), out / "export" / path, negatives=True
            )
            names = np.array([""] + [examples.classes.get(n, "") for n in range(1, 255)])
            for example in examples:
                labels = np.array(Image.open(out / f"{Path(example.name).stem}.png"))
                written = np.array(["", *self.names])[labels]
                wrong += int((names[example.annotation.label_map()] != written).sum())
        cost = 1000 * sum(seconds) / len(QUERIES)
        return dict(check=support.check["mIoU"], queries=queries, ms=cost, wrong=wrong)

    def counts(self):
        """The median error of the counts in percent, from the true and the predicted masks."""
        examples = self.files("images", range(5)), self.files("instances", range(5))
        support = self.segment.encode_support(*examples, instances=True, check=False)
        true = [len(np.unique(Image.open(path))) - 1 for path in self.files("instances", QUERIES)]
        maps = {
            "true": [np.array(Image.open(path)) for path in self.files("masks", QUERIES)],
            "predicted": self.segment(self.files("images", QUERIES), support)["predictions"],
        }
        errors = {}
        for kind, own in maps.items():
            for split in None, False:
                counts = [len(Ruler.of(support, split, None).find(each)) for each in own]
                error = 100 * np.median(np.abs(np.divide(counts, true) - 1))
                errors[f"{kind} masks" + ", not split" * (split is False)] = round(error, 1)
        return errors

    def descriptors(self):
        support = self.support([0, 1], size=448, check=False)  # they depend on neither
        results = self.segment.stream(self.files("images", POOL), support)
        return [result.descriptor.tolist() for result in results]

    def draw(self, seed, size):
        """The queries' mIoU from two random examples and three more: the report's, or any."""
        first, second, *rest = np.random.default_rng(seed).permutation(POOL).tolist()
        known, pool = np.array(self.kept("descriptors", self.descriptors)), sorted(rest)
        top = [pool[place] for place in labelling_order(known[pool], known[[first, second]])[:3]]
        return [
            self.score(self.support([first, second, *more], size=size, check=False))
            for more in (top, rest[:3])
        ]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("domains", type=Path)
    parser.add_argument("work_dir", type=Path)
    parser.add_argument("--draws", type=int, default=4)
    parser.add_argument("--size", type=int, help="for the draws, which are quickest at 448")
    args = parser.parse_args()
    keep_freed_memory()
    segment, seconds = FewShotSegInferencer(), time_calls(ResultFolder, ["add", "finish"])
    keep_outputs(segment.model.backbone, args.work_dir / "features")
    folders = sorted(path for path in args.domains.iterdir() if path.is_dir())
    domains, rows = [Domain(folder, segment, args.work_dir) for folder in folders], []
    for domain in domains:
        rows.append(domain.kept("check", functools.partial(domain.check, seconds)))
        print(domain.folder.name, {key: round(value, 1) for key, value in rows[-1].items()})
        if (domain.folder / "instances").is_dir():
            print("  median error of the counts, in %:", domain.kept("counts", domain.counts))
    check, queries, cost, wrong = np.array([list(row.values()) for row in rows]).T
    print(f"Self-check {check.mean():.1f}, queries {queries.mean():.1f}")
    print(f"Mean gap {np.abs(check - queries).mean():.1f}")
    print(f"Rank correlation {stats.spearmanr(check, queries).statistic:.2f}")
    print(f"Outputs: {cost.mean():.1f} ms an image. Pixels lost in exports: {wrong.sum():.0f}")
    scores = []
    for seed in range(args.draws):
        for number, domain in enumerate(domains):
            compute = functools.partial(domain.draw, seed * len(domains) + number, args.size)
            scores.append(domain.kept(f"draw{seed}_{args.size}", compute))
        top, random = np.array(scores).T
        print(
            f"{seed + 1} draws: the report's {top.mean():.1f}, random {random.mean():.1f}, "
            f"difference {(top - random).mean():+.1f}, standard error {stats.sem(top - random):.1f}"
        )


if __name__ == "__main__":
    main()
