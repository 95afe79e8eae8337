"""Time every row of docs/performance.md, side by side.

    pip install pandas && pip install --no-deps easyfsl
    python benchmarks/run.py --voc data/VOCdevkit/VOC2012 --mini data/mini-imagenet

Each side of a row runs in a process of its own, on the GPU if there is one. For the CPU, set
CUDA_VISIBLE_DEVICES=''. A further peer is a module on PYTHONPATH with functions named like the
rows, each of which returns seconds.
"""

import argparse
import importlib
import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

from common import DEVICE, Data, seconds
from tabulate import tabulate

ROWS = (
    *("fold_test_1shot", "fold_test_5shot", "further_query", "episode"),
    *("stage_2_step", "dbam_step", "stage_1_step", "loading", "loading_first_epoch"),
    *("pfenet_fold", "hsnet_fold", "hdmnet_fold", "pfenet_step", "hsnet_step", "hdmnet_step"),
    *("relation_training", "classification_test", "default_query", "one_query_command"),
)
# The commands tune the allocator, but an inferencer leaves that to the program that it is in.
THROUGH_AN_INFERENCER = ("further_query", "episode", "default_query")


def measure(side, row, data, keep_memory):
    import cv2
    import torch

    from mmfewshot_ext.engine.process import keep_freed_memory

    torch.backends.cudnn.benchmark = True  # as our configs have it, and for every side
    if keep_memory:
        keep_freed_memory()
    if row.startswith("loading"):
        cv2.setNumThreads(0)  # as in a data worker
    work = getattr(importlib.import_module(side), row, None)
    return work and float(work(data))


def limits():
    """GMAC a second of a large matrix product, by both of PyTorch's routes."""
    import torch

    from mmfewshot_ext.engine.process import keep_freed_memory
    from mmfewshot_ext.models.fast.linear import dot

    keep_freed_memory()
    a, b = torch.randn(3600, 2048), torch.randn(512, 2048)
    routes = {"matmul": lambda: a @ b.T, "1 x 1 convolution": lambda: dot(a, b)}
    return {name: round(3600 * 2048 * 512 / 1e9 / seconds(f, 9)) for name, f in routes.items()}


def interfaces(data, many):
    return list(importlib.import_module("interfaces").measure(data, many))


def apart(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _forking) as pool:
        return pool.submit(function, *arguments).result()


def _forking():
    multiprocessing.set_start_method("fork", force=True)  # for data workers


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--voc", type=Path, required=True)
    parser.add_argument("--mini", type=Path, required=True)
    parser.add_argument(
        "--rows", nargs="+", choices=[*ROWS, "interfaces"], default=[*ROWS, "interfaces"]
    )
    parser.add_argument("--peers", nargs="*", default=["baselines"], metavar="MODULE")
    parser.add_argument("--many", type=int, default=200, help="images in the longer runs")
    parser.add_argument(
        "--same-allocator", action="store_true", help="also time peers with our malloc setting"
    )
    parser.add_argument("--amp", action="store_true", help="our side trains in float16 on a GPU")
    parser.add_argument("--compile", action="store_true", help="our side compiles its step")
    args = parser.parse_args()
    if DEVICE == "cpu":
        print("GMAC/s:", apart(limits))
    with tempfile.TemporaryDirectory() as scratch:
        data = Data(args.voc, args.mini, Path(scratch))
        for row in (row for row in args.rows if row in ROWS):
            side = "ours_baselines" if row.startswith(("pfenet", "hsnet", "hdmnet")) else "ours"
            faster = replace(data, amp=args.amp, compile=args.compile)
            ours = apart(measure, side, row, faster, row not in THROUGH_AN_INFERENCER)
            cells = [f"ours {ours:.4g} s"]
            for peer in args.peers:
                for keep in (False, True)[: 1 + args.same_allocator]:
                    if theirs := apart(measure, peer, row, data, keep):
                        cells.append(
                            f"{peer}{' + malloc' * keep} {theirs:.4g} s ({theirs / ours:.2f}x)"
                        )
            print(f"{row:20}", " | ".join(cells), flush=True)
        if "interfaces" in args.rows:
            rows = apart(interfaces, data, args.many)
            print(tabulate(rows, ["Work", "Seconds", "Peak MB"], "github", ("", ".2f", ".0f")))


if __name__ == "__main__":
    main()
