"""How well the default segmentor counts objects that touch, from five examples.

python benchmarks/objects.py INSTANCES/*

Each folder has images/ and instances/. Images 0 to 4 are the examples, and ten more the queries.
"""

import argparse
import dataclasses
import time
from pathlib import Path

from mmfewshot_ext.apis import FewShotSegInferencer
from mmfewshot_ext.engine.process import keep_freed_memory
from mmfewshot_ext.labelling.segment.verdicts import class_grade


def without_objects(support):
    """The same support, with nothing to part objects by."""
    encoded = {
        label: {key: value for key, value in own.items() if not key.startswith("rims.")}
        for label, own in support.encoded.items()
    }
    return dataclasses.replace(support, encoded=encoded, necks={})


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--first-query", type=int, default=5)
    args = parser.parse_args()
    keep_freed_memory()
    segment, queries = FewShotSegInferencer(), slice(args.first_query, args.first_query + 10)
    print("| Set | IoU | F1 | Count error | Self-check's F1, error and grade | Time |")
    print("|---" * 6 + "|")
    for folder in args.folders:
        images, masks = (sorted((folder / kind).iterdir()) for kind in ("images", "instances"))
        support = segment.encode_support(images[:5], masks[:5], instances=True)
        truth = segment(images[queries], support, truth=masks[queries])["truth"]
        (score,), (check,) = truth["classes"].values(), support.check["classes"].values()
        seconds = [0, 0]
        for image in images[queries][:3]:
            for place, each in enumerate([support, without_objects(support)]):
                start = time.process_time()
                segment(image, each)
                seconds[place] += time.process_time() - start
        found, checked = score["objects"], check["objects"]
        print(
            f"| `{folder.name}` | {score['IoU']:.0f} | {found['F1']:.1f} | "
            f"{found['count_error']:.1f} % | {checked['F1']:.0f}, {checked['count_error']:.0f} %, "
            f"{class_grade(check)} | {seconds[0] / seconds[1]:.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
