"""Write a model's query side as ONNX, checked against PyTorch."""

import argparse

from .options import add_checkpoint, add_config


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    add_checkpoint(parser)
    parser.add_argument("--out", required=True, metavar="DIR", help="where the ONNX files go")


def run(args: argparse.Namespace) -> None:
    from mmfewshot_ext.apis.export import export_onnx
    from mmfewshot_ext.engine.config.catalog import load_config

    summary = export_onnx(load_config(args.config, args.cfg_options), args.checkpoint, args.out)
    for name, error in summary["largest_relative_error"].items():
        print(f"{args.out}/{name}: ONNX Runtime agrees with PyTorch within {error:.1e}")
