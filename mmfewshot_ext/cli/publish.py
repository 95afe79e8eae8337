"""Write a small checkpoint for others, with its config and with no local path.

It has no optimiser's state. A timm backbone that still has its pretrained weights is left out, and
is fetched when the file is loaded.
"""

import argparse
from pathlib import Path

from .options import add_cfg_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", help="a file or a work folder")
    parser.add_argument("out", metavar="OUT.pth", type=Path, help="the file to write")
    parser.add_argument("--model", help="the config for it to carry (default: the checkpoint's)")
    add_cfg_options(parser)


def run(args: argparse.Namespace) -> None:
    from mmfewshot_ext.apis.publish import publish

    for note in publish(args.checkpoint, args.out, args.model, args.cfg_options):
        print(note)
    print(f"Published: {args.out} ({args.out.stat().st_size / 1e6:.2f} MB)")
