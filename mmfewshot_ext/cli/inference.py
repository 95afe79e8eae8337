"""What ``segment`` and ``classify`` share."""

import argparse
import contextlib
import logging
import os
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mmfewshot_ext.errors import PROGRESS_DELAY, FewShotError

from .options import add_cfg_options

if TYPE_CHECKING:
    from mmfewshot_ext.labelling.queries import Queries


def add_queries(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "queries", nargs="*", metavar="QUERY", help="images, stacks, videos, or folders of them"
    )


def add_shared_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(around=run_in_team)
    parser.add_argument(
        "--bands",
        nargs="+",
        type=int,
        metavar="N",
        help="the three bands to read as red, green and blue, or one to read as grey, from 1",
    )
    parser.add_argument(
        "--overwrite",
        action="store_true",
        help="label every query anew, start the tables afresh, and replace earlier results that "
        "are in the way",
    )
    parser.add_argument("--save-support", metavar="FILE", help="save the encoded examples")
    parser.add_argument(
        "--model",
        help="a config file, or a shipped config's name (default: the checkpoint's, or DINOv2-S)",
    )
    parser.add_argument(
        "--weights", metavar="FILE", help="a checkpoint, or a local copy of DINOv2-S's weights"
    )
    parser.add_argument("--device", help="such as cpu or cuda:1 (default: a GPU if there is one)")
    parser.add_argument("--batch-size", type=int, default=1, help="queries at a time (default: 1)")
    add_cfg_options(parser)


def find_queries(args: argparse.Namespace) -> "Queries | None":
    """The query files, each once, or ``None`` if the support is only to be saved."""
    from mmfewshot_ext.labelling.queries import Queries

    _quieten_libraries()
    if not (args.queries or args.save_support):
        raise FewShotError("No queries: give images or folders first, before --support")
    if not args.queries:
        return None
    if not args.out:
        raise FewShotError("Say where the results go with --out")
    queries = Queries(args.queries, args.bands, once=True)
    if len(queries.errors) == len(queries.inputs):  # so stop at once, and touch no results
        others = len(queries.errors) - 1
        rest = f". The other {others} queries cannot be read either" if others else ""
        raise FewShotError(queries.errors[0] + rest)
    return queries


def _quieten_libraries() -> None:
    """The commands say all of this themselves, in one line for each cause."""
    import cv2
    from PIL import Image

    from mmfewshot_ext.io.inputs import LeftOutWarning

    warnings.simplefilter("ignore", Image.DecompressionBombWarning)
    warnings.simplefilter("ignore", LeftOutWarning)
    warnings.filterwarnings("ignore", category=DeprecationWarning, module="pycocotools")
    logging.getLogger("tifffile").setLevel(logging.CRITICAL)
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")  # FFmpeg's AV_LOG_QUIET
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)


def check_support_output(
    args: argparse.Namespace, queries: "Queries | None", examples: Iterable[Path]
) -> None:
    """Refuse a bad ``--save-support`` before the work."""
    from mmfewshot_ext.labelling.support import Support

    if not args.save_support:
        return
    if args.out and Path(args.save_support).resolve() == Path(args.out).resolve():
        raise FewShotError(f"{args.out} is given as both --out and --save-support")
    if Path(args.save_support).suffix.lower() in (".png", ".jpg", ".json", ".csv"):
        raise FewShotError(f"Name {args.save_support} like support.safetensors")
    inputs = [*(queries.paths if queries else ()), *examples, args.weights, args.model]
    Support.check_output(args.save_support, inputs)


def build(inferencer: Any, args: argparse.Namespace, saved: str | None = None) -> Any:
    """The inferencer. Without ``--model``, the checkpoint or else a ``saved`` support names it."""
    from mmfewshot_ext.apis.inferencer import shipped_model
    from mmfewshot_ext.engine.checkpoints.carried_config import checkpoint_with_config
    from mmfewshot_ext.engine.process import keep_freed_memory
    from mmfewshot_ext.labelling.support import Support

    keep_freed_memory(largest=2**28)  # which holds feature maps, but no copy of a huge image
    model = args.model
    if saved and not model and not checkpoint_with_config(args.weights):
        model = shipped_model(Support.load(saved))
    arguments = model, args.weights, args.device, args.cfg_options
    return inferencer.for_team(args.team, *arguments) if args.team else inferencer(*arguments)


def run_in_team(run: Callable[[argparse.Namespace], int], args: argparse.Namespace) -> int:
    """Run a command. Of several processes only the first does, and the others work for it."""
    args.team, started_by = None, _launcher()
    if not started_by:
        return run(args)
    from mmfewshot_ext.labelling.processes import Team

    args.team = team = Team(started_by)
    if not team.leads:
        team.serve()
        return 0
    try:
        return run(args)
    finally:
        team.dismiss()


def _launcher() -> str | None:
    """What started this process as one of several, if anything did."""
    env = os.environ
    if "RANK" in env and int(env.get("WORLD_SIZE", 1)) > 1:
        return "pytorch"
    # A batch script has Slurm's variables too, but only a step of `srun` has several processes.
    tasks = env.get("SLURM_STEP_NUM_TASKS") or env.get("SLURM_NTASKS") or "1"
    return "slurm" if "SLURM_STEP_ID" in env and int(tasks) > 1 else None


def save_support(support: Any, args: argparse.Namespace) -> None:
    if args.save_support:
        support.save(args.save_support)
        say(f"Support: {args.save_support}")


def follow(
    results: Any, queries: "Queries | None", state: Callable[[Any], tuple[str | None, bool]]
) -> Counter[str]:
    """Run through a stream of results, with a bar on a terminal unless it takes only a moment.

    Args:
        results: From an inferencer's ``stream``. It is closed however this ends.
        queries: What it streams, if anything.
        state: Gives a result's error, and whether it was reused from an earlier run.

    Returns:
        The number of results that were "new", "reused" and "failed".
    """
    from tqdm import tqdm

    tally: Counter[str] = Counter()
    if queries is None:
        return tally
    with contextlib.closing(results):
        bar = tqdm(results, total=queries.total, unit="image", delay=PROGRESS_DELAY, disable=None)
        for result in bar:
            error, reused = state(result)
            tally["failed" if error else "reused" if reused else "new"] += 1
            if error:
                tqdm.write(f"error: {error}", file=sys.stderr)
    return tally


def conclude(verb: str, tally: Counter[str], queries: "Queries | None", out: str) -> int:
    """Print the last lines, and return the exit status."""
    if queries is None:
        return 0
    say(*queries.left_out.lines("the queries"))
    if tally["reused"]:
        say(f"Kept {tally['reused']} results from an earlier run; --overwrite makes them anew")
    done = tally["new"] + tally["reused"]
    say(f"{verb} {done} of {tally.total()} images" + f": {out}" * bool(done))
    return int(tally["failed"] > 0)


def say(*lines: str) -> None:
    """Print lines with users' names in them, which the terminal's encoding may lack."""
    encoding = sys.stdout.encoding or "utf-8"
    for line in lines:
        print(line.encode(encoding, "backslashreplace").decode(encoding))
