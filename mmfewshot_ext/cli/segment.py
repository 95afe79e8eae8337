"""Segment your own images from a few examples, with no training."""

import argparse
import dataclasses
import re
from pathlib import Path
from typing import Any

from mmfewshot_ext.errors import FewShotError

from . import inference

MASK_OPTIONS = ("instances", "negatives", "stored_pixels")
"""The options that say how masks are read, for the examples and for ``--truth`` alike."""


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
        help="mask images, or LabelMe, YOLO or VOC XML files, named like the examples; folders of "
        "those; a COCO file; YOLO's data.yaml; or a CSV file of boxes (file,class,x1,y1,x2,y2)",
    )
    parser.add_argument("--out", metavar="DIR", help="for label maps, tables and report.html")
    parser.add_argument(
        "--classes",
        nargs="+",
        action="extend",
        metavar="NAME",
        help="name the masks' values or colours, in ascending order (cat dog) or one by one "
        "(8=cat 12=dog '#ff0000=roof'); with named annotations, pick the classes to use. For "
        "strokes on an unmarked 0, name the background too (1=background 2=cell)",
    )
    parser.add_argument(
        "--instances",
        action="store_true",
        help="each value of an example's mask is one object, and all are of one class",
    )
    parser.add_argument(
        "--negatives",
        action="store_true",
        help="images that an export lists with no annotation, and unpainted slices of a stack, "
        "show none of the classes (default: they were not labelled, and are left out)",
    )
    parser.add_argument(
        "--stored-pixels",
        action="store_true",
        help="the masks were drawn on the pixels as stored, before the images' EXIF rotation",
    )
    parser.add_argument(
        "--size",
        type=side,
        metavar="N|auto",
        help="the side at which the default model reads images, rounded up to a multiple of 448 "
        "(default: auto, which is larger for small or thin objects)",
    )
    parser.add_argument(
        "--threshold", type=float, help="leave out a class of lower confidence, from 0 to 1"
    )
    parser.add_argument("--no-vis", action="store_true", help="write no overlays")
    inference.add_shared_arguments(parser)
    _add_answer_arguments(parser)


def _add_answer_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("scores, measurements and exports")
    group.add_argument(
        "--no-check",
        action="store_true",
        help="skip the self-check, which predicts each example from the others",
    )
    group.add_argument(
        "--truth",
        nargs="+",
        action="extend",
        metavar="MASK",
        help="score the queries against these masks, in any form that --masks takes",
    )
    group.add_argument(
        "--pixel-size",
        type=float,
        nargs="+",
        metavar=("X", "Y"),
        help="a pixel's side in your units, or its width and height, for the tables' lengths and "
        "areas (default: as each file states, or else 1)",
    )
    group.add_argument(
        "--min-area",
        type=float,
        metavar="A",
        help="leave out the objects that are smaller, in the unit of the tables' areas",
    )
    group.add_argument(
        "--split",
        action=argparse.BooleanOptionalAction,
        help="split touching objects, or never (otherwise: only where they touch in the examples)",
    )
    group.add_argument(
        "--export",
        nargs="+",
        action="extend",
        type=str.lower,
        choices=("coco", "ids", "labelme", "yolo"),
        help="write the objects under DIR/export, for labelling tools or as images of numbers",
    )


def side(word: str) -> int | str:
    """The value of ``--size``."""
    return word if word == "auto" else int(word)


def parse_classes(words: list[str] | None) -> list[str] | dict[int, str] | None:
    from mmfewshot_ext.io.annotations.masks import parse_value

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
    from mmfewshot_ext.labelling.segment import verdicts
    from mmfewshot_ext.labelling.segment.job import SegmentJob, SegmentOptions
    from mmfewshot_ext.labelling.segment.tables import REPORT

    inference.check_arguments(
        args, args.out, ["truth", "pixel_size", "min_area", "split", "export"]
    )
    examples = find_examples(args)
    options = inference.options_from(
        args, SegmentOptions, out_dir=args.out, overlays=not args.no_vis
    )
    job = SegmentJob(args.queries, examples, options, is_command=True) if args.queries else None
    segment = inference.build(FewShotSegInferencer, args, examples, job)
    if args.masks:
        support = segment.encode_support(examples, size=args.size, check=not args.no_check)
    else:
        support = segment.load_support(args.support[0])
    results = job and segment.run(job, support)
    # The self-check comes first, so that a long, poor run can be stopped.
    inference.say(*verdicts.check_lines(support.check))
    if support.check and support.check["mIoU"] is not None and args.threshold is not None:
        inference.say("The self-check used the model's own threshold, and not your --threshold.")
    inference.save_support(support, args)
    legend = (
        f"{label} = {name}" + (f" ({support.origins[label]})" if support.origins else "")
        for label, name in support.classes.items()
    )
    inference.say(*segment.notes(support), "Labels: " + ", ".join(legend), *support.notes)
    if not (job and results):
        return 0
    outcomes, summary = inference.follow(
        results,
        job,
        lambda each: inference.Outcome(each.labels is not None, each.reused, each.error),
    )
    if any(outcome.has_result for outcome in outcomes):
        inference.say(*verdicts.truth_lines(summary.get("truth")), *verdicts.total_lines(summary))
        inference.say(f"Report: {Path(args.out, REPORT)}")
    return inference.conclude("Segmented", outcomes, job, args.out)


def find_examples(args: argparse.Namespace) -> Any:
    """The examples, paired with their masks, or the saved support that ``--support`` names."""
    from mmfewshot_ext.io.formats import other_format
    from mmfewshot_ext.io.inputs import PICTURE_SUFFIXES
    from mmfewshot_ext.labelling.segment.examples import Examples
    from mmfewshot_ext.labelling.support import Support

    reading: dict[str, Any] = {key: True for key in MASK_OPTIONS if getattr(args, key)}
    classes, first = parse_classes(args.classes), Path(args.support[0])
    if args.masks:
        reading.update(classes=classes, bands=args.bands, slices=args.slices, in_order=False)
        return Examples(args.support, args.masks, **reading)
    is_image = first.suffix.lower() in PICTURE_SUFFIXES or other_format(first)
    if len(args.support) > 1 or first.is_dir() or is_image:
        raise FewShotError(f"{first} has no mask: give --masks")
    if args.size is not None:
        raise FewShotError(f"The saved support {first} has its size already: drop --size")
    if classes or (reading and not args.truth):
        option = "classes" if classes else next(iter(reading)).replace("_", "-")
        raise FewShotError(f"The saved support {first} has its classes already: drop --{option}")
    support = Support.load(first)
    convention = dataclasses.replace(support.convention, **reading)
    return dataclasses.replace(support, convention=convention)
