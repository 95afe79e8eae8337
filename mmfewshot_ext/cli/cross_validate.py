"""Train and test configs on every fold and number of shots, and write their table.

Run it again to continue where it stopped.
"""

import argparse
import signal
from pathlib import Path

from .options import CfgOptions, add_cfg_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("configs", nargs="+", metavar="CONFIG", help="the first is the baseline")
    parser.add_argument(
        "--work-dir",
        type=Path,
        default=Path("work_dirs/cross_validate"),
        help="for the runs and the tables",
    )
    parser.add_argument(
        "--folds", nargs="+", type=int, help="for datasets that have folds (default: all)"
    )
    parser.add_argument(
        "--shots", nargs="+", type=int, default=[1, 5], help="supports of each class"
    )
    parser.add_argument(
        "--train-shots", type=int, help="train once with so many shots, not once for each --shots"
    )
    parser.add_argument(
        "--seeds",
        type=int,
        default=1,
        metavar="N",
        help="train each model N times; from 2, differences between them get an interval",
    )
    parser.add_argument(
        "--jobs", type=int, default=1, metavar="N", help="run up to N trainings or tests at once"
    )
    parser.add_argument("--gpus", type=int, default=1, help="processes for each run")
    parser.add_argument("--slurm-partition", help="submit each run with srun")
    parser.add_argument("--amp", action="store_true", help="train with mixed precision")
    parser.add_argument(
        "--published", action="store_true", help="add the papers' rows, marked as published"
    )
    add_cfg_options(parser)
    parser.add_argument(
        "--base-options",
        nargs="+",
        action=CfgOptions,
        default={},
        metavar="KEY=VALUE",
        help="--cfg-options for stage 1",
    )


def run(args: argparse.Namespace) -> None:
    from mmfewshot_ext.apis.cross_validation import CrossValidation
    from mmfewshot_ext.apis.tables import write_tables

    plan = CrossValidation(
        args.work_dir,
        args.cfg_options,
        args.base_options,
        args.train_shots,
        args.gpus,
        args.slurm_partition,
        args.amp,
        args.seeds,
        args.jobs,
    )
    shots = [args.cfg_options["num_shots"]] if "num_shots" in args.cfg_options else args.shots
    # `kill` must stop the runs too, as Ctrl-C does.
    usual_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        cells = plan.run(args.configs, args.folds, shots)
    finally:
        signal.signal(signal.SIGTERM, usual_handler)
    print(write_tables(cells, args.work_dir, args.published))
    print(f"Tables: {args.work_dir}/table.md, table.csv and table.tex")
