"""Running commands that wait for each other, several at a time."""

import contextlib
import os
import shlex
import subprocess
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from mmfewshot_ext.errors import FewShotError, some_of
from mmfewshot_ext.io.files import PathLike

LOG = "output.log"
SHOWN_LINES = 10  # of the output of a job that has failed
POLL_SECONDS = 0.05
SECONDS_TO_STOP = 10


@dataclass(frozen=True)
class Job:
    """A command that fills a folder.

    Attributes:
        command: The program and its arguments. Paths are turned into text when it starts.
        marker: A file in that folder. It exists once the job is done.
        needs: The job that must be done first.
    """

    command: Sequence[PathLike]
    marker: Path
    needs: "Job | None" = None

    @property
    def folder(self) -> Path:
        return self.marker.parent

    def __str__(self) -> str:
        return f"{self.folder.parent.name}/{self.folder.name}"


def run_jobs(jobs: Sequence[Job], at_once: int, env: Mapping[str, str]) -> None:
    """Run the jobs that are not done, the earlier ones first.

    Jobs that run side by side each write their output to a file. After a failure no more are
    started, and those that have begun may finish. An interruption stops them all.
    """
    waiting = [job for job in jobs if not job.marker.exists()]
    total, finished = len(waiting), 0
    running: dict[subprocess.Popen, Job] = {}
    failed: list[Job] = []
    try:
        while running or (waiting and not failed):
            ready = [job for job in waiting if job.needs is None or job.needs.marker.exists()]
            if ready and not failed and len(running) < at_once:
                waiting.remove(ready[0])
                running[_start(ready[0], env, to_log=at_once > 1)] = ready[0]
                continue
            if not running:
                raise FewShotError(f"{waiting[0].needs} has gone missing. Run again to continue")
            time.sleep(POLL_SECONDS)
            for process in [process for process in running if process.poll() is not None]:
                job = running.pop(process)
                if process.returncode == 0:
                    job.marker.touch()
                    finished += 1
                    print(f"Finished {job} ({finished} of {total})", flush=True)
                else:
                    failed.append(job)
                    _report_failure(job, process.returncode, from_log=at_once > 1)
    finally:
        _stop(list(running))
    if failed:
        folders = some_of((job.folder for job in failed), 3)
        raise FewShotError(f"The run in {folders} failed, as shown above. Run again to continue")


def _start(job: Job, env: Mapping[str, str], to_log: bool) -> subprocess.Popen:
    command = [os.fspath(word) for word in job.command]
    line = shlex.join(command)
    if not to_log:
        print(line, flush=True)
        return subprocess.Popen(command, env=env)
    print(f"Started {job}", flush=True)
    job.folder.mkdir(parents=True, exist_ok=True)
    with (job.folder / LOG).open("w", encoding="utf-8") as log:
        print(line, file=log, flush=True)
        return subprocess.Popen(command, env=env, stdout=log, stderr=subprocess.STDOUT)


def _report_failure(job: Job, status: int, from_log: bool) -> None:
    cause = f"was killed by signal {-status}" if status < 0 else f"failed with status {status}"
    lines = [f"{job} {cause}"]
    if from_log:
        output = (job.folder / LOG).read_text("utf-8", errors="replace").splitlines()
        lines[0] += f". No more runs are started. The end of {job.folder / LOG}:"
        lines += [f"    {line}" for line in output[-SHOWN_LINES:]]
    print("\n".join(lines), flush=True)


def _stop(processes: Sequence[subprocess.Popen]) -> None:
    """Ask first, since torchrun and srun must pass the signal on to their own processes."""
    for process in processes:
        process.terminate()
    deadline = time.monotonic() + SECONDS_TO_STOP
    for process in processes:
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(max(deadline - time.monotonic(), 0))
        process.kill()
        process.wait()
