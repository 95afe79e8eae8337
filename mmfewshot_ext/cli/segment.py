"""Segment your own images from a few examples, with no training."""

import argparse
import re
from pathlib import Path
from typing import TYPE_CHECKING

from mmfewshot_ext.errors import FewShotError

from . import answers, inference

if TYPE_CHECKING:
    from mmfewshot_ext.labelling.segment.examples import Examples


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
        help="images that an export lists with no annotation show none of the classes "
        "(default: they were not labelled, and are left out)",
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
    answers.add_arguments(parser)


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
    from mmfewshot_ext.labelling.not_queries import leave_out_examples, leave_out_masks
    from mmfewshot_ext.labelling.segment.folder import ResultFolder
    from mmfewshot_ext.labelling.segment.verdicts import check_lines

    queries, examples = inference.find_queries(args), find_examples(args)
    if queries and examples:
        leave_out_masks(queries, args.masks, examples.mask_files, "the examples' masks")
        leave_out_examples(queries, args.support, examples.files)
    truth = answers.check_options(args, queries, examples)
    if queries and truth:
        leave_out_masks(queries, args.truth, truth.masks.files, "true masks")
    if queries:  # so that a bad output fails before the model is built
        inputs = [*(examples.files if examples else ()), *(truth.masks.files if truth else ())]
        ResultFolder(args.out, queries, inputs, not args.no_vis, args.overwrite, args.export)
    inference.check_support_output(args, queries, examples.files if examples else [])
    segment = inference.build(FewShotSegInferencer, args, None if examples else args.support[0])
    if examples:
        support = segment.encode_support(examples, size=args.size, check=not args.no_check)
    else:
        support = segment.load_support(args.support[0])
    results = queries and segment.stream(
        queries,
        support,
        threshold=args.threshold,
        batch_size=args.batch_size,
        overlays=not args.no_vis,
        out_dir=args.out,
        overwrite=args.overwrite,
        truth=truth,
        pixel_size=args.pixel_size,
        split=args.split,
        export=args.export,
    )
    inference.say(*check_lines(support.check))  # first, so that a long, poor run can be stopped
    if support.check and support.check["mIoU"] is not None and args.threshold is not None:
        inference.say("The self-check used the model's own threshold, and not your --threshold.")
    inference.save_support(support, args)
    tally = inference.follow(results, queries, lambda result: (result.error, result.reused))
    legend = (
        f"{label} = {name}" + (f" ({support.origins[label]})" if support.origins else "")
        for label, name in support.classes.items()
    )
    inference.say(*segment.notes(support), "Labels: " + ", ".join(legend), *support.notes)
    if tally["new"] or tally["reused"]:
        inference.say(*answers.closing_lines(args.out))
    return inference.conclude("Segmented", tally, queries, args.out)


def find_examples(args: argparse.Namespace) -> "Examples | None":
    """The examples, paired with their masks, or ``None`` if ``--support`` is a saved support."""
    from mmfewshot_ext.io.formats import other_format
    from mmfewshot_ext.io.inputs import PICTURE_SUFFIXES
    from mmfewshot_ext.labelling.segment.examples import Examples

    options = {key: getattr(args, key) for key in answers.MASK_OPTIONS}
    options["classes"], first = parse_classes(args.classes), Path(args.support[0])
    if args.masks:
        return Examples(args.support, args.masks, bands=args.bands, in_order=False, **options)
    is_image = first.suffix.lower() in PICTURE_SUFFIXES or other_format(first)
    if len(args.support) > 1 or first.is_dir() or is_image:
        raise FewShotError(f"{first} has no mask: give --masks")
    if args.size is not None:
        raise FewShotError(f"The saved support {first} has its size already: drop --size")
    for_truth = answers.MASK_OPTIONS if args.truth else ()
    if given := [key.replace("_", "-") for key in options if options[key] and key not in for_truth]:
        raise FewShotError(f"The saved support {first} has its classes already: drop --{given[0]}")
    return None
