"""The ``mmfewshot-ext`` command. Each sub-command is a module with ``add_arguments`` and ``run``.

The modules import PyTorch only inside ``run``, so that ``--help`` answers at once.
"""

import argparse
import importlib
import sys
from collections.abc import Sequence

from mmfewshot_ext import __version__
from mmfewshot_ext.errors import FewShotError

COMMANDS = ("segment", "classify", "train", "test", "cross-validate", "convert", "export", "browse")


def main(argv: Sequence[str] | None = None) -> int:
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
        command.set_defaults(run=module.run)
    args = parser.parse_args(argv)
    try:
        return args.run(args) or 0
    except (FewShotError, OSError, TypeError) as error:
        message = str(error).strip()
        if isinstance(error, TypeError):
            if "__init__() got an unexpected keyword" not in message:
                raise
            message += ": check the config and --cfg-options"
        if "Original Traceback" in message:  # raised in a data worker
            message = message.splitlines()[-1].partition(": ")[2]
        *context, cause = message.splitlines()
        sys.stdout.flush()
        print(*context, f"error: {cause}", sep="\n", file=sys.stderr)
        return 1
