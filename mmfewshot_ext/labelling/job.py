"""What a run of ``segment`` and one of ``classify`` have in common."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import Any

from mmfewshot_ext.engine.inference import ReadyModel
from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.io.images import Bands
from mmfewshot_ext.io.inputs import Images

from .not_queries import leave_out_examples, leave_out_masks, leave_out_repeats
from .processes import ProcessTeam
from .queries import Queries
from .support import Support

Run = Generator[Any, None, dict[str, Any]]
"""Yields a result for each query, and then returns the summary."""


@dataclass(frozen=True, kw_only=True)
class Options:
    """The keywords of ``stream`` in both inferencers.

    Args:
        batch_size: Queries that pass the backbone together.
        overwrite: Make every result and table anew, and replace results that are in the way.
        bands: As for ``encode_support``. The default is what the examples were read with.
        slices: Read the planes of a TIFF file as pages, and not as its colours or channels.
    """

    batch_size: int = 1
    overwrite: bool = False
    bands: Bands = None
    slices: bool = False

    def __post_init__(self) -> None:
        if self.batch_size < 1:
            raise FewShotError(
                f"The batch size must be a whole number from 1, not {self.batch_size}"
            )


class Job(ABC):
    """Finds the queries, without the examples, masks and links that lie among them.

    Args:
        inputs: Images, stacks, videos, or folders of them.
        examples: The examples, or their support.
        options: What to do.
        is_command: A command made it. A program gets two results for a file that it lists twice.

    Attributes:
        files_read: The files beside the queries that the run reads, which no output may replace.
    """

    def __init__(self, inputs: Images, examples: Any, options: Options, is_command: bool):
        self.queries = Queries(inputs, options.bands or examples.bands, slices=options.slices)
        self.files_read = list(examples.sources)
        leave_out_repeats(self.queries, keep_named=not is_command)
        leave_out_masks(self.queries, examples.mask_files, "the examples' masks")
        leave_out_examples(self.queries, examples.example_files)

    @abstractmethod
    def run(self, ready: ReadyModel, team: ProcessTeam | None, support: Support) -> Run:
        """Check that the output can take these results, and return the run that makes them."""


def run_through(run: Run, take: Callable[[Any], object]) -> dict[str, Any]:
    """Give each of a run's results to ``take``, and return its summary."""
    with contextlib.closing(run):
        while True:
            try:
                result = next(run)
            except StopIteration as end:
                return end.value
            take(result)
