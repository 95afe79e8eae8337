"""Several processes that share the queries of one run, under torchrun or Slurm.

The first process is the only one that reads the examples and the queries, and that writes the
results. It hands batches of queries to the others, which only run the model. So the output is
what one process would write, and the others need no access to the files.
"""

import os
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist

from mmfewshot_ext.engine.process import choose_slurm_port, init_gloo, keep_freed_memory
from mmfewshot_ext.errors import FewShotError, one_line

PATIENCE = 24 * 3600  # seconds; the others wait while the first process fits the examples


class ProcessTeam:
    """Joins the other processes. Each message is a task for every process, and gets an answer.

    Args:
        started_by: ``"pytorch"`` for torchrun, or ``"slurm"``.

    Attributes:
        leads: Whether this is the first process.
        size: The number of processes.
    """

    def __init__(self, started_by: str):
        if started_by == "slurm":
            choose_slurm_port()
        keep_freed_memory()
        init_gloo(started_by, PATIENCE)
        self.leads, self.size = dist.get_rank() == 0, dist.get_world_size()
        place = int(os.environ.get("LOCAL_RANK") or os.environ.get("SLURM_LOCALID") or 0)
        count = torch.cuda.device_count() if torch.cuda.is_available() else 0
        self._state: dict[str, Any] = {"device": f"cuda:{place % count}" if count else "cpu"}

    def ask(self, task: Callable[..., Any], arguments: Sequence[tuple]) -> list[Any]:
        """Have each process call ``task(state, *its arguments)``, and return their answers.

        ``state`` is a dict that the process keeps between tasks. It starts with the process's
        own ``device``. Only the first process asks.
        """
        answers = self._round([(task, each) for each in arguments])
        for rank, (_, error) in enumerate(answers):
            if error:
                raise FewShotError(f"{error} (in process {rank})" if rank else error)
        return [answer for answer, _ in answers]

    def serve(self) -> None:
        """In the other processes: do what the first one asks, until it dismisses them."""
        while self._round(None) is not None:
            pass

    def dismiss(self) -> None:
        self._round([None] * self.size)

    def _round(self, messages: list[Any] | None) -> Any:
        # The first process keeps its own message, so that it is not copied.
        received: list[Any] = [None]
        dist.scatter_object_list(received, messages and [None, *messages[1:]])
        message = messages[0] if messages else received[0]
        if message is None:
            return None
        task, arguments = message
        answer: tuple[Any, str | None]
        try:
            answer = task(self._state, *arguments), None
        except Exception as error:  # every process must still reach the exchange below
            answer = None, one_line(error)
        answers: list[Any] = [None] * self.size
        dist.gather_object(None if self.leads else answer, answers if self.leads else None)
        return [answer, *answers[1:]]
