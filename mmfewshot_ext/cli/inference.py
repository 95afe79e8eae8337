"""What ``segment`` and ``classify`` share."""

import argparse
import dataclasses
import logging
import os
import sys
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from mmfewshot_ext.errors import PROGRESS_DELAY, FewShotError
from mmfewshot_ext.forecast import Forecast

from .options import add_cfg_options

if TYPE_CHECKING:
    from mmfewshot_ext.labelling.job import Job, Run


class Outcome(NamedTuple):
    """What became of one query. One that has its result can have an error too."""

    has_result: bool
    is_reused: bool
    error: str | None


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
        "--slices",
        action="store_true",
        help="read the planes of a TIFF file as pages, and not as its colours or channels",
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


def check_arguments(args: argparse.Namespace, output: object, about_queries: Iterable[str]) -> None:
    """Refuse a run with no ``output``, or with options ``about_queries`` and no queries."""
    _quieten_libraries()
    if not (args.queries or args.save_support):
        raise FewShotError("No queries: give images or folders first, before --support")
    if args.queries and not output:
        raise FewShotError("Say where the results go with --out")
    for key in () if args.queries else about_queries:
        if getattr(args, key) is not None:
            raise FewShotError(f"--{key.replace('_', '-')} is about queries: give some first")


def options_from(args: argparse.Namespace, kind: Any, **renamed: Any) -> Any:
    """The options of a job, from the arguments of the same names and from those ``renamed``."""
    names = [field.name for field in dataclasses.fields(kind) if field.name not in renamed]
    return kind(**{name: getattr(args, name) for name in names}, **renamed)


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


def build(inferencer: Any, args: argparse.Namespace, examples: Any, job: "Job | None") -> Any:
    """The inferencer, unless the run is sure to fail.

    Without ``--model``, the checkpoint or else a saved support names the model.
    """
    from mmfewshot_ext.apis.inferencer import Support, shipped_model
    from mmfewshot_ext.engine.checkpoints.carried_config import checkpoint_with_config
    from mmfewshot_ext.engine.process import keep_freed_memory

    if job and all(found.name in job.queries.errors for found in job.queries.inputs):
        first, *others = (job.queries.errors[found.name] for found in job.queries.inputs)
        rest = f". The other {len(others)} queries cannot be read either" if others else ""
        raise FewShotError(first + rest)
    is_saved = isinstance(examples, Support)
    if args.save_support:
        if args.out and Path(args.save_support).resolve() == Path(args.out).resolve():
            raise FewShotError(f"{args.out} is given as both --out and --save-support")
        if Path(args.save_support).suffix.lower() in (".png", ".jpg", ".json", ".csv"):
            raise FewShotError(f"Name {args.save_support} like support.safetensors")
        inputs = [*job.queries.paths, *job.files_read] if job else examples.sources
        Support.check_output(args.save_support, [*inputs, args.weights, args.model])
    keep_freed_memory(largest=2**28)  # which holds feature maps, but no copy of a huge image
    model = args.model
    if is_saved and not model and not checkpoint_with_config(args.weights):
        model = shipped_model(examples)
    arguments = model, args.weights, args.device, args.cfg_options
    return inferencer.for_team(args.team, *arguments) if args.team else inferencer(*arguments)


def run_in_team(run: Callable[[argparse.Namespace], int], args: argparse.Namespace) -> int:
    """Run a command. Of several processes only the first does, and the others work for it."""
    args.team, started_by = None, _launcher()
    if not started_by:
        return run(args)
    from mmfewshot_ext.labelling.processes import ProcessTeam

    args.team = team = ProcessTeam(started_by)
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
    run: "Run", job: "Job", outcome_of: Callable[[Any], Outcome]
) -> tuple[list[Outcome], dict[str, Any]]:
    """Each query's outcome, and the summary. A terminal gets a bar, and each error at once."""
    from tqdm import tqdm

    from mmfewshot_ext.labelling.job import run_through

    outcomes, forecast = [], Forecast(job.queries.total)
    with tqdm(total=job.queries.total, unit="image", delay=PROGRESS_DELAY, disable=None) as bar:

        def take(result: Any) -> None:
            outcomes.append(outcome_of(result))
            bar.update()
            if outcomes[-1].error:
                tqdm.write(f"error: {outcomes[-1].error}", file=sys.stderr)
            if outcomes[-1].is_reused or not outcomes[-1].has_result:
                forecast.skip()
            elif left := forecast.step():
                line = f"About {left} to go, for {forecast.remaining} of {job.queries.total} images"
                tqdm.write(line, file=sys.stderr)

        return outcomes, run_through(run, take)


def conclude(verb: str, outcomes: list[Outcome], job: "Job", out: str) -> int:
    """Print the last lines, and return the exit status."""
    say(*job.queries.notes("the queries"))
    if reused := sum(outcome.is_reused for outcome in outcomes):
        say(f"Kept {reused} results from an earlier run; --overwrite makes them anew")
    done = sum(outcome.has_result for outcome in outcomes)
    line = f"{verb} {done} of {len(outcomes)} images"
    say(f"{line}: {out}" if done else line)
    return int(any(outcome.error for outcome in outcomes))


def say(*lines: str) -> None:
    """Print lines with users' names in them, which the terminal's encoding may lack."""
    encoding = sys.stdout.encoding or "utf-8"
    for line in lines:
        print(line.encode(encoding, "backslashreplace").decode(encoding))
