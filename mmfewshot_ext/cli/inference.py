"""What ``segment`` and ``classify`` share."""

import argparse
import sys
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from mmfewshot_ext.errors import FewShotError

from .options import add_cfg_options

T = TypeVar("T")


def add_queries(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("queries", nargs="*", metavar="QUERY", help="images, or folders of them")


def add_model_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--save-support", metavar="FILE", help="save the encoded examples")
    parser.add_argument(
        "--model", help="a config file, or a shipped config's name (default: DINOv2-S)"
    )
    parser.add_argument(
        "--weights", metavar="FILE", help="a checkpoint, or a local copy of DINOv2-S's weights"
    )
    parser.add_argument("--device", help="such as cpu or cuda:1 (default: a GPU if there is one)")
    parser.add_argument("--batch-size", type=int, default=1, help="queries at a time (default: 1)")
    add_cfg_options(parser)


def find_queries(args: argparse.Namespace) -> list[Any]:
    """The query files, each once. There may be none if the support is only to be saved."""
    from mmfewshot_ext.io.inputs import check_outputs, find_images

    if not (args.queries or args.save_support):
        raise FewShotError("No queries: give images or folders first, before --support")
    if args.queries and not args.out:
        raise FewShotError("Say where the results go with --out")
    queries: list[Any] = list(dict.fromkeys(find_images(args.queries)))
    if queries and not any(query.exists() for query in queries):  # a typo, so touch no results
        raise FewShotError(f"{queries[0]} does not exist")
    if args.save_support:
        if args.out and Path(args.save_support).resolve() == Path(args.out).resolve():
            raise FewShotError(f"{args.out} is given as both --out and --save-support")
        if Path(args.save_support).suffix.lower() in (".png", ".jpg", ".json", ".csv"):
            raise FewShotError(f"Name {args.save_support} like support.safetensors")
        check_outputs([args.save_support], [*queries, args.weights, args.model])
    return queries


def build(inferencer: Any, args: argparse.Namespace) -> Any:
    from PIL import Image

    from mmfewshot_ext.engine.process import keep_freed_memory

    keep_freed_memory()
    warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # we have our own limit
    return inferencer(args.model, args.weights, args.device, args.cfg_options)


def save_support(support: Any, args: argparse.Namespace) -> None:
    if args.save_support:
        support.save(args.save_support)
        say(f"Support: {args.save_support}")


def progress(results: Iterable[T], total: int) -> Iterator[T]:
    """With a bar on a terminal, once a run has taken two seconds."""
    from tqdm import tqdm

    return iter(tqdm(results, total=total, unit="image", delay=2, disable=None))


def report(error: str) -> None:
    from tqdm import tqdm

    tqdm.write(f"error: {error}", file=sys.stderr)


def say(line: str) -> None:
    """Print users' names, which the terminal's encoding may lack."""
    encoding = sys.stdout.encoding or "utf-8"
    print(line.encode(encoding, "backslashreplace").decode(encoding))
