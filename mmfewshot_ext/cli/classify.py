"""Classify your own images from a few examples, with no training."""

import argparse
from pathlib import Path

from mmfewshot_ext.errors import FewShotError, some_of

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
    parser.add_argument(
        "--allow-none",
        action="store_true",
        help="give no class to an image that is like none of the examples",
    )
    parser.add_argument(
        "--top-k", type=int, default=1, metavar="N", help="list the N best classes (default: 1)"
    )
    parser.add_argument(
        "--sort-into",
        metavar="DIR",
        help="copy each query into a folder for its class; nothing is moved or replaced",
    )
    parser.add_argument(
        "--truth",
        metavar="CLASSES",
        help="score the queries against these class folders, which are also the default queries",
    )
    parser.add_argument(
        "--no-check", action="store_true", help="skip classifying each example from the others"
    )
    inference.add_shared_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from mmfewshot_ext.apis import FewShotClsInferencer
    from mmfewshot_ext.labelling.classify.decision import check_options
    from mmfewshot_ext.labelling.classify.sorting import Sorter
    from mmfewshot_ext.labelling.classify.table import ResultTable
    from mmfewshot_ext.labelling.classify.truth import Truth
    from mmfewshot_ext.labelling.not_queries import leave_out_class_folders

    args.queries = args.queries or ([args.truth] if args.truth else [])
    # The copies or the score may be all that is wanted, and then there need be no table.
    output = args.out or args.sort_into or args.truth
    queries = inference.find_queries(argparse.Namespace(**vars(args) | {"out": output}))
    if args.sort_into and not queries:
        raise FewShotError("--sort-into needs queries: give images or folders before --support")
    if not Path(args.support).exists():
        raise FewShotError(f"{args.support} does not exist")
    for folder, kind in (args.support, "examples"), (args.truth, "given as --truth"):
        if queries and folder:
            leave_out_class_folders(queries, folder, kind)

    # Bad outputs and options fail here, before the examples are encoded.
    earlier = []
    if queries and args.out:
        earlier = ResultTable(args.out, queries, overwrite=args.overwrite).results.notes()
    truth = Truth(args.truth, queries) if queries and args.truth else None
    sorter = Sorter(args.sort_into, queries) if queries and args.sort_into else None
    if sorter:
        sorter.keep_out_of(filter(None, [args.support, args.truth]), "labelled images")
    inference.check_support_output(args, queries, truth.paths if truth else [])
    saved = args.support if Path(args.support).is_file() else None
    classify = inference.build(FewShotClsInferencer, args, saved)
    check_options(classify.model, args.allow_none, args.top_k)

    if saved:
        support = classify.load_support(args.support)
    else:
        support = classify.encode_support(args.support, bands=args.bands, check=not args.no_check)
    results = queries and classify.stream(
        queries,
        support,
        batch_size=args.batch_size,
        out_file=args.out,
        overwrite=args.overwrite,
        allow_none=args.allow_none,
        top_k=args.top_k,
        truth=truth,
        sort_into=sorter,
    )
    inference.save_support(support, args)
    inference.say(*classify.notes(support))
    without_class = []

    def state(result: dict) -> tuple[str | None, bool]:
        if "error" not in result and result["pred_class"] is None:
            without_class.append(result["file"])
        return result.get("error"), "reused" in result

    tally = inference.follow(results, queries, state)
    inference.say(*(truth.lines() if truth else ()), *(sorter.lines() if sorter else ()))
    if without_class:
        names = some_of(without_class, 3)
        images = f"{len(without_class)} image" + "s" * (len(without_class) > 1)
        inference.say(f"No class for {images} unlike every example: {names}")
    if tally["new"] or tally["reused"]:
        inference.say(*earlier)
    place = args.out or args.sort_into or "add --out to keep the results"
    return inference.conclude("Classified", tally, queries, place)
