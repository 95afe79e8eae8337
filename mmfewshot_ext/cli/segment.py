"""Segment your own images from a few examples, with no training."""

import argparse
import re
from pathlib import Path

from mmfewshot_ext.errors import FewShotError

from . import inference


def add_arguments(parser: argparse.ArgumentParser) -> None:
    inference.add_queries(parser)
    parser.add_argument(
        "--support",
        nargs="+",
        action="extend",
        required=True,
        metavar="IMAGE",
        help="example images or folders of them, or a saved support",
    )
    parser.add_argument(
        "--masks",
        "--boxes",
        nargs="+",
        action="extend",
        metavar="MASK",
        help="masks, LabelMe files or folders of them, named like the examples; a COCO file; "
        "or a CSV file of boxes (file,class,x1,y1,x2,y2)",
    )
    parser.add_argument("--out", metavar="DIR", help="for label maps, overlays and summary.json")
    parser.add_argument(
        "--classes",
        nargs="+",
        action="extend",
        metavar="NAME",
        help="name a label map's values: cat dog for 1 and 2, or 8=cat 12=dog",
    )
    parser.add_argument(
        "--threshold", type=float, help="leave out a class of lower confidence, from 0 to 1"
    )
    parser.add_argument("--no-vis", action="store_true", help="write no overlays")
    inference.add_model_arguments(parser)


def parse_classes(words: list[str] | None) -> list[str] | dict[int, str] | None:
    from mmfewshot_ext.io.masks import parse_value

    if not words:
        return None
    if len(words) == 1:
        words = words[0].split(",")
    matches = [re.fullmatch(r"\s*([0-9]+|#[0-9a-fA-F]{6})=(.*)", word) for word in words]
    if not any(matches):
        return words
    by_value = {parse_value(match[1]): match[2] for match in matches if match}
    if len(by_value) < len(words):
        raise FewShotError(f"In --classes {' '.join(words)}, give each name a value of its own")
    return by_value


def run(args: argparse.Namespace) -> int:
    from mmfewshot_ext.apis import FewShotSegInferencer
    from mmfewshot_ext.io.images import IMAGE_SUFFIXES
    from mmfewshot_ext.io.inputs import find_images, pair_masks

    queries, first = inference.find_queries(args), Path(args.support[0])
    if args.masks:
        images = find_images(args.support)
        masks, classes = pair_masks(images, args.masks, in_order=False), parse_classes(args.classes)
        segment = inference.build(FewShotSegInferencer, args)
        support = segment.encode_support(images, masks, classes=classes)
    elif len(args.support) > 1 or first.is_dir() or first.suffix.lower() in IMAGE_SUFFIXES:
        raise FewShotError(f"{first} has no mask: give --masks")
    elif args.classes:
        raise FewShotError(f"The saved support {first} has its classes already: drop --classes")
    else:
        segment = inference.build(FewShotSegInferencer, args)
        support = segment.load_support(first)
    for label, encoded in support.encoded.items():
        if encoded.get("base_channel", 0):
            inference.say(f"{support.classes[label]} is like a base class, which is not suppressed")
    inference.save_support(support, args)
    if not queries:
        return 0

    results = segment.stream(
        queries,
        support,
        threshold=args.threshold,
        batch_size=args.batch_size,
        overlays=not args.no_vis,
        out_dir=args.out,
    )
    done = 0
    for result in inference.progress(results, len(queries)):
        if result.error:
            inference.report(result.error)
        else:
            done += 1
    inference.say(
        "Labels: " + ", ".join(f"{label} = {name}" for label, name in support.classes.items())
    )
    inference.say(f"Segmented {done} of {len(queries)} images: {args.out}")
    return int(done < len(queries))
