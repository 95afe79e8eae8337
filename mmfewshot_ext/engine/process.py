"""Setting up a process: its memory allocator, and its place among several."""

import atexit
import ctypes
import datetime
import os
import platform
import subprocess

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel


def keep_freed_memory() -> None:
    """Have glibc reuse large blocks, instead of mapping fresh pages for every feature map.

    Faulting those pages in can take longer than the arithmetic on the CPU. This holds for
    the whole process, so only the runner and the commands call it, never an import.
    """
    if platform.libc_ver()[0] == "glibc" and not torch.cuda.is_available():
        trim_threshold, mmap_threshold = -1, -3  # from <malloc.h>
        for option in (trim_threshold, mmap_threshold):
            ctypes.CDLL(None).mallopt(option, 2**30)


def init_gloo(launcher: str, timeout: float = 1800, port: int | None = None, **_: object) -> None:
    """Join the other processes on a machine without a GPU, which mmengine cannot do."""
    env = os.environ
    if launcher == "slurm":
        command = ["scontrol", "show", "hostname", env["SLURM_NODELIST"]]
        env.setdefault("MASTER_ADDR", subprocess.check_output(command, text=True).split()[0])
        env.setdefault("MASTER_PORT", str(port or 29500))
        env.update(RANK=env["SLURM_PROCID"], WORLD_SIZE=env["SLURM_NTASKS"])
    elif launcher == "mpi":
        env.update(RANK=env["OMPI_COMM_WORLD_RANK"], WORLD_SIZE=env["OMPI_COMM_WORLD_SIZE"])
        env.setdefault("MASTER_PORT", str(port or 29500))
    dist.init_process_group("gloo", timeout=datetime.timedelta(seconds=timeout))
    # gloo's threads abort the process if they are still at work when Python shuts down.
    atexit.register(_leave)


def _leave() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()


def weigh_gradients(model: DistributedDataParallel, share: float) -> None:
    """Sum the processes' gradients by their shares of the batch, instead of averaging them."""

    def reduce(_: object, bucket: dist.GradBucket) -> torch.futures.Future[torch.Tensor]:
        work = dist.all_reduce(bucket.buffer().mul_(share), async_op=True)
        return work.get_future().then(lambda future: future.value()[0])

    model.register_comm_hook(None, reduce)
