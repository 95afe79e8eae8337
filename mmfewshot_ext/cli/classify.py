"""Classify your own images from a few examples, with no training."""

import argparse
from pathlib import Path

from mmfewshot_ext.errors import FewShotError

from . import inference


def add_arguments(parser: argparse.ArgumentParser) -> None:
    inference.add_queries(parser)
    parser.add_argument(
        "--support",
        required=True,
        metavar="FOLDER",
        help="a folder with a folder of examples for each class, or a saved support",
    )
    parser.add_argument("--out", metavar="FILE", help="the results, as .csv or .json")
    inference.add_shared_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from mmfewshot_ext.apis import FewShotClsInferencer
    from mmfewshot_ext.apis.cls_results import ResultTable

    queries = inference.find_queries(args)
    if queries:  # so that a bad output fails before the model is built
        ResultTable(args.out, queries, overwrite=args.overwrite)
    if not Path(args.support).exists():
        raise FewShotError(f"{args.support} does not exist")
    inference.check_support_output(args, queries, [])
    saved = args.support if Path(args.support).is_file() else None
    classify = inference.build(FewShotClsInferencer, args, saved)
    if saved:
        support = classify.load_support(args.support)
    else:
        support = classify.encode_support(args.support, bands=args.bands)
    results = queries and classify.stream(
        queries, support, batch_size=args.batch_size, out_file=args.out, overwrite=args.overwrite
    )
    inference.save_support(support, args)
    tally = inference.follow(results, queries, lambda r: (r.get("error"), "reused" in r))
    inference.say(*support.notes)
    return inference.conclude("Classified", tally, queries, args.out)
