"""Arguments that several commands share."""

import argparse
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mmfewshot_ext.errors import FewShotError

if TYPE_CHECKING:
    from mmengine.config import Config

    from mmfewshot_ext.engine import FewShotRunner


class CfgOptions(argparse.Action):
    """mmengine's ``DictAction``, imported only if it is used."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
        from mmengine.config import DictAction

        for value in values:
            if "=" not in value:
                parser.error(f"--cfg-options takes KEY=VALUE, not {value!r}")
        DictAction(self.option_strings, self.dest)(parser, namespace, values)


def add_traceback(parser: argparse.ArgumentParser) -> None:
    # Without a default, a sub-command does not undo what was given before its name.
    parser.add_argument(
        "--traceback",
        action="store_true",
        default=argparse.SUPPRESS,
        help="show where an error arose, not only its line",
    )


def add_cfg_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--cfg-options",
        nargs="+",
        action=CfgOptions,
        default={},
        metavar="KEY=VALUE",
        help="change settings (fold=2 num_shots=5 data_root=DIR) or nested keys (a.b=1)",
    )


def add_config(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", help="a config file, or a shipped config's name")
    add_cfg_options(parser)


def add_checkpoint(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "checkpoint", nargs="?", help="a file or a work folder (default: the shipped weights)"
    )


def add_run_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    parser.add_argument("--work-dir", help="for logs and checkpoints (default: work_dirs/NAME)")
    parser.add_argument("--amp", action="store_true", help="mixed precision (bfloat16 on a CPU)")
    parser.add_argument(
        "--launcher",
        choices=["none", "pytorch", "slurm", "mpi"],
        default="none",
        help="what started the processes; the scripts in tools/ set this",
    )
    parser.add_argument("--local-rank", "--local_rank", type=int, default=0, help=argparse.SUPPRESS)


def run_config(args: argparse.Namespace, stage_1: bool = False) -> "Config":
    from mmfewshot_ext.engine.checkpoints.checkpoint import latest_checkpoint
    from mmfewshot_ext.engine.checkpoints.stage_1 import load_stage_1
    from mmfewshot_ext.engine.config.catalog import default_work_dir, load_config
    from mmfewshot_ext.engine.config.config_files import is_dumped_file

    os.environ.setdefault("LOCAL_RANK", str(args.local_rank))
    cfg = (load_stage_1 if stage_1 else load_config)(args.config, args.cfg_options)
    cfg.launcher = args.launcher
    file = Path(cfg.filename)
    chosen = stage_1 or "work_dir" in args.cfg_options
    if not chosen and latest_checkpoint(file.parent) and is_dumped_file(file):
        cfg.work_dir = str(file.parent)  # a run's own config, in a folder that may have been copied
    cfg.work_dir = args.work_dir or cfg.get("work_dir") or default_work_dir(cfg)
    return cfg


def build_runner(cfg: "Config") -> "FewShotRunner":
    from mmfewshot_ext.registry import RUNNERS, component_class

    runner = component_class({"type": cfg.get("runner_type", "FewShotRunner")}, RUNNERS)
    if runner is None:
        raise FewShotError(f"runner_type is {cfg.runner_type}, which is not a known runner")
    return runner.from_cfg(cfg)
