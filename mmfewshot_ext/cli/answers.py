"""The options of ``segment`` that turn masks into answers, and the lines that give those."""

import argparse
import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mmfewshot_ext.errors import FewShotError

if TYPE_CHECKING:
    from mmfewshot_ext.labelling.queries import Queries
    from mmfewshot_ext.labelling.segment.examples import Examples
    from mmfewshot_ext.labelling.segment.truth import TruthScore

MASK_OPTIONS = ("instances", "negatives", "stored_pixels")
"""The options that say how masks are read, for the examples and for ``--truth`` alike."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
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
        metavar="X",
        help="the side of a pixel in your units, for the tables' lengths and areas",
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
        choices=("coco", "labelme", "yolo"),
        help="also write the objects for labelling tools, under DIR/export",
    )


def check_options(
    args: argparse.Namespace, queries: "Queries | None", examples: "Examples | None"
) -> "TruthScore | None":
    """Refuse bad options before any model is built, and pair the true masks with the queries."""
    from mmfewshot_ext.labelling.segment.measures import check_pixel_size
    from mmfewshot_ext.labelling.segment.truth import TruthScore
    from mmfewshot_ext.labelling.support import Support

    check_pixel_size(args.pixel_size)
    if queries is None:
        for key in ("truth", "pixel_size", "split", "export"):
            if getattr(args, key) is not None:
                raise FewShotError(f"--{key.replace('_', '-')} is about queries: give some first")
    if not (queries and args.truth):
        return None
    if examples:
        return TruthScore(queries, args.truth, examples, in_order=False)
    support = Support.load(args.support[0])
    given: dict[str, Any] = {key: True for key in MASK_OPTIONS if getattr(args, key)}
    convention = dataclasses.replace(support.convention, **given)
    support = dataclasses.replace(support, convention=convention)
    return TruthScore(queries, args.truth, support, in_order=False)


def closing_lines(out: str) -> list[str]:
    """The score, the totals and the advice of a finished run."""
    from mmfewshot_ext.io.files import read_json
    from mmfewshot_ext.labelling.segment.folder import SUMMARY
    from mmfewshot_ext.labelling.segment.tables import REPORT
    from mmfewshot_ext.labelling.segment.verdicts import total_lines, truth_lines

    summary = read_json(Path(out, SUMMARY))
    return [
        *truth_lines(summary.get("truth")),
        *total_lines(summary),
        f"Report: {Path(out, REPORT)}",
    ]
