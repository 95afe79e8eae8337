"""Score a checkpoint, or a model that needs none."""

import argparse
from pathlib import Path

from .options import add_checkpoint, add_run_arguments, build_runner, run_config


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_arguments(parser)
    add_checkpoint(parser)
    parser.add_argument("--out", metavar="FILE", help="write the scores and protocol as JSON")
    parser.add_argument("--show", action="store_true", help="show pictures of episodes")
    parser.add_argument("--show-dir", metavar="DIR", help="write pictures of episodes")
    parser.add_argument("--wait-time", type=float, default=2, help="seconds to show each")


def run(args: argparse.Namespace) -> None:
    from tabulate import tabulate

    from mmfewshot_ext.io.files import write_json
    from mmfewshot_ext.io.inputs import check_outputs

    cfg = run_config(args)
    inputs = [args.checkpoint, cfg.filename, cfg.get("episode_file")]
    if args.checkpoint and Path(args.checkpoint).is_dir():
        inputs += Path(args.checkpoint).glob("*.pth")
    check_outputs(filter(None, [args.out]), inputs)
    if args.amp:
        cfg.test_cfg.fp16 = True
    if args.show or args.show_dir:
        pictures = dict(out_dir=args.show_dir, show=args.show, wait_time=args.wait_time)
        cfg.default_hooks.visualization.update(pictures)
    runner = build_runner(cfg)
    results = runner.test(args.checkpoint)
    if runner.rank:
        return
    write_json(Path(runner.log_dir, "results.json"), results)
    if args.out:
        write_json(args.out, results)
    rows = [(k, f"{v:.2f}" if isinstance(v, float) else str(v)) for k, v in results.items()]
    print(tabulate(rows, disable_numparse=True))
    if "accuracy" in results:
        interval = f" +/- {results['accuracy_ci95']:.2f}" if "accuracy_ci95" in results else ""
        note = " (transductive)" if results.get("transductive") else ""
        print(f"accuracy: {results['accuracy']:.2f}{interval}{note}")
    elif "mIoU" in results:
        print(f"mIoU: {results['mIoU']:.1f}")
    if args.show_dir:
        print(f"Pictures: {args.show_dir}")
