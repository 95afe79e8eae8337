"""Print a model's parameters, and the multiply-adds and the time of an episode's steps.

It needs no dataset and no checkpoint: the weights are random, and the images are made up.
"""

import argparse

from .options import add_config


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_config(parser)
    parser.add_argument("--device", help="such as cpu or cuda:1 (default: a GPU if there is one)")
    parser.add_argument(
        "--size",
        nargs=2,
        type=int,
        default=[375, 500],
        metavar="N",
        help="the images' height and width, before the test's pipeline",
    )
    parser.add_argument(
        "--repeats", type=int, default=3, metavar="N", help="a time is the median of N runs"
    )


def run(args: argparse.Namespace) -> None:
    import torch
    from tabulate import tabulate

    from mmfewshot_ext.apis.profile import profile
    from mmfewshot_ext.engine.config.catalog import load_config
    from mmfewshot_ext.engine.process import keep_freed_memory

    def show(headers: list[str], rows: list[list[str]]) -> None:
        table = tabulate(rows, headers, colalign=("left", "right", "right"), disable_numparse=True)
        print(table, end="\n\n")

    keep_freed_memory()
    cfg = load_config(args.config, args.cfg_options)
    result = profile(cfg, args.device, args.size, args.repeats)
    counts = result.parameters.values()
    total = sum(trained for trained, _ in counts), sum(frozen for _, frozen in counts)
    parts = [*result.parameters.items(), ("Total", total)]
    show(
        ["Parameters", "Trained", "Frozen"],
        [[part, f"{trained:,}", f"{frozen:,}"] for part, (trained, frozen) in parts],
    )
    show(
        ["Step", "Multiply-adds (G)", "Time (ms)"],
        [
            [step, f"{cost.multiply_adds / 1e9:,.3f}", f"{cost.seconds * 1000:,.1f}"]
            for step, cost in result.costs.items()
        ],
    )
    device = str(result.device)
    if result.device.type == "cuda":
        device = torch.cuda.get_device_name(result.device)
    elif result.device.type == "cpu":
        device = f"the CPU (threads: {torch.get_num_threads()})"
    height, width = result.input_size
    print(f"Inputs of {width}x{height} pixels, on {device}")
