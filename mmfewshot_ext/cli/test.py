"""Score a checkpoint, or a model that needs none."""

import argparse
from pathlib import Path

from mmfewshot_ext.errors import FewShotError

from .options import add_checkpoint, add_run_arguments, build_runner, run_config


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_arguments(parser)
    add_checkpoint(parser)
    parser.add_argument("--out", metavar="FILE", help="write the scores and protocol as JSON")
    parser.add_argument("--show", action="store_true", help="show pictures of episodes")
    parser.add_argument("--show-dir", metavar="DIR", help="write pictures of episodes")
    parser.add_argument("--wait-time", type=float, default=2, help="seconds to show each")
    parser.add_argument(
        "--beside",
        nargs=2,
        metavar=("CONFIG", "CHECKPOINT"),
        help="add a second segmentor's masks to the pictures; --cfg-options do not change it",
    )


def run(args: argparse.Namespace) -> None:
    from tabulate import tabulate

    from mmfewshot_ext.engine.checkpoints.checkpoint import latest_checkpoint
    from mmfewshot_ext.io.files import check_replaceable, check_writable, write_json
    from mmfewshot_ext.io.inputs import check_outputs

    if args.beside and not (args.show or args.show_dir):
        raise FewShotError("--beside only adds to the pictures: give --show-dir DIR or --show too")
    cfg = run_config(args)
    inputs = [args.checkpoint, cfg.filename, cfg.get("episode_file")]
    if args.checkpoint and Path(args.checkpoint).is_dir():
        inputs += Path(args.checkpoint).glob("*.pth")
    check_outputs(filter(None, [args.out, cfg.get("save_episodes")]), inputs)
    if args.out:
        check_replaceable(args.out, "the results of a test", _read_results)
        check_writable(args.out)
    if not cfg.get("test_dataloader"):
        raise FewShotError(f"{cfg.filename} has no test_dataloader, so there is nothing to test on")
    cfg.resume, cfg.load_from = False, args.checkpoint or cfg.get("load_from")
    if cfg.load_from and Path(cfg.load_from).is_dir():
        cfg.load_from = str(latest_checkpoint(cfg.load_from) or cfg.load_from)
    if args.amp:
        cfg.test_cfg.fp16 = True
    if args.show or args.show_dir:
        pictures = dict(out_dir=args.show_dir, show=args.show, wait_time=args.wait_time)
        if args.beside:
            pictures["beside"] = args.beside
        hook = cfg.default_hooks.get("visualization") or {}
        if "EpisodeVisualizationHook" not in str(hook.get("type")):
            hook = dict(type="mmfewshot_ext.EpisodeVisualizationHook")
        cfg.default_hooks.visualization = {**hook, **pictures}
    runner = build_runner(cfg)
    results = runner.test()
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


def _read_results(path: Path) -> None:
    from mmfewshot_ext.io.files import read_json

    results = read_json(path)
    if not (isinstance(results, dict) and {"dataset", "mIoU", "accuracy/top1"} & set(results)):
        raise FewShotError(f"{path} holds no scores")
