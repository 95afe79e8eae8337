"""Classify your own images from a few examples, with no training."""

import argparse
from pathlib import Path

from mmfewshot_ext.errors import FewShotError

from . import inference

COLUMNS = ("file", "class", "score")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    inference.add_queries(parser)
    parser.add_argument(
        "--support",
        required=True,
        metavar="FOLDER",
        help="a folder with a folder of examples for each class, or a saved support",
    )
    parser.add_argument("--out", metavar="FILE", help="the results, as .csv or .json")
    inference.add_model_arguments(parser)


def run(args: argparse.Namespace) -> int:
    from mmfewshot_ext.apis import FewShotClsInferencer
    from mmfewshot_ext.io.inputs import check_outputs
    from mmfewshot_ext.io.tables import SUFFIXES, write_table

    queries = inference.find_queries(args)
    if queries and Path(args.out).suffix.lower() not in SUFFIXES:
        raise FewShotError(f"--out must end in .csv or .json, and {args.out} does not")
    if not Path(args.support).exists():
        raise FewShotError(f"{args.support} does not exist")
    classify = inference.build(FewShotClsInferencer, args)
    saved = Path(args.support).is_file()
    support = (classify.load_support if saved else classify.encode_support)(args.support)
    inference.save_support(support, args)
    if not queries:
        return 0

    check_outputs([args.out], [*queries, *support.sources, *classify.sources])
    Path(args.out).parent.mkdir(parents=True, exist_ok=True)
    results, rows = classify.stream(queries, support, batch_size=args.batch_size), []
    for result in inference.progress(results, len(queries)):
        if "error" in result:
            inference.report(result["error"])
        else:
            cells = result["file"], result["pred_class"], round(result["pred_score"], 4)
            rows.append(dict(zip(COLUMNS, cells, strict=True)))
    if rows:
        write_table(args.out, COLUMNS, rows)
    inference.say(f"Classified {len(rows)} of {len(queries)} images" + f": {args.out}" * bool(rows))
    return int(len(rows) < len(queries))
