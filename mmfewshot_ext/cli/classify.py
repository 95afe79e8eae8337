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
    parser.add_argument(
        "--allow-none",
        action="store_true",
        help="give no class to an image that is unlike the examples, and not just a lower score",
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
    from mmfewshot_ext.apis import FewShotClsInferencer, Support
    from mmfewshot_ext.labelling.classify import familiarity
    from mmfewshot_ext.labelling.classify.examples import ClassExamples
    from mmfewshot_ext.labelling.classify.job import ClassifyJob, ClassifyOptions

    args.queries = args.queries or ([args.truth] if args.truth else [])
    # The copies or the score may be all that is wanted, and then there need be no table.
    inference.check_arguments(args, args.out or args.sort_into or args.truth, ["sort_into"])
    if not Path(args.support).exists():
        raise FewShotError(f"{args.support} does not exist")
    is_saved = Path(args.support).is_file()
    examples = (
        Support.load(args.support)
        if is_saved
        else ClassExamples(args.support, None, args.bands, args.slices)
    )
    options = inference.options_from(args, ClassifyOptions, out_file=args.out)
    job = ClassifyJob(args.queries, examples, options, is_command=True) if args.queries else None
    classify = inference.build(FewShotClsInferencer, args, examples, job)
    familiarity.check_option(classify.model, args.allow_none)

    if is_saved:
        support = classify.load_support(args.support)
    else:
        support = classify.encode_support(examples, check=not args.no_check)
    results = job and classify.run(job, support)
    inference.save_support(support, args)
    inference.say(*classify.notes(support))
    if not (job and results):
        return 0

    def outcome(result: dict) -> inference.Outcome:
        return inference.Outcome("pred_class" in result, "reused" in result, result.get("error"))

    outcomes, summary = inference.follow(results, job, outcome)
    inference.say(*summary["notes"])
    place = args.out or args.sort_into or "add --out to keep the results"
    return inference.conclude("Classified", outcomes, job, place)
