"""The ``mmfewshot-ext`` command. Each sub-command is a module with ``add_arguments`` and ``run``.

PyTorch is imported only after the arguments are parsed, so that ``--help`` answers at once.
"""

import argparse
import atexit
import gc
import importlib
import sys
from collections.abc import Sequence

from mmfewshot_ext import __version__
from mmfewshot_ext.errors import FewShotError, one_line

from .options import add_traceback

COMMANDS = (
    *("segment", "classify", "train", "test", "cross-validate"),
    *("convert", "publish", "export", "profile", "browse"),
)


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="mmfewshot-ext", description="Few-shot segmentation and classification."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name in COMMANDS:
        module = importlib.import_module(f"{__name__}.{name.replace('-', '_')}")
        summary = (module.__doc__ or "").splitlines()[0]
        command = commands.add_parser(name, help=summary, description=module.__doc__)
        module.add_arguments(command)
        add_traceback(command)
        command.set_defaults(run=module.run, traceback=False)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    args = make_parser().parse_args(argv)
    try:
        _import_engine()
        from mmfewshot_ext.engine.config.catalog import reading_each_config_once

        with reading_each_config_once():
            return (args.around(args.run, args) if "around" in args else args.run(args)) or 0
    except KeyboardInterrupt:
        print("Stopped by Ctrl-C", file=sys.stderr)
        return 130
    except Exception as error:
        if args.traceback:
            raise
        sys.stdout.flush()
        print(_message(error), file=sys.stderr)
        return 1


def _import_engine() -> None:
    """Import PyTorch and OpenMMLab, and exempt what they create from garbage collection.

    Those objects live as long as the process. Searching them for cycles, while they are imported
    and during the work, would take about a second.
    """
    if "mmfewshot_ext.engine" in sys.modules or not gc.isenabled():
        return
    gc.disable()
    try:
        importlib.import_module("mmfewshot_ext.engine")
        gc.freeze()
        atexit.register(gc.unfreeze)  # or else Triton prints a list of its objects as leaks
    finally:
        gc.enable()


def _message(error: Exception) -> str:
    """The last line starts with ``error:``. Only our own errors have lines before it."""
    if isinstance(error, FewShotError) and "Original Traceback" not in str(error):
        *context, cause = str(error).strip().splitlines()
        return "\n".join([*context, f"error: {cause}"])
    if isinstance(error, OSError):
        return f"error: {error}"
    hint = "" if isinstance(error, FewShotError) else " (add --traceback to see where)"
    return f"error: {one_line(error)}{hint}"
