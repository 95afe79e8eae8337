"""Setting up a process: its device, its memory allocator, and its place among several."""

import atexit
import ctypes
import datetime
import os
import platform
import shutil
import subprocess

import torch
import torch.distributed as dist

from mmfewshot_ext.errors import FewShotError


def keep_freed_memory(largest: int = 2**30) -> None:
    """Have glibc reuse large blocks, instead of mapping fresh pages for every feature map.

    Faulting those pages in can take longer than the arithmetic on the CPU. This holds for
    the whole process, so only the runner and the commands call it, never an import.

    Args:
        largest: Blocks of more bytes than this go back to the system when they are freed.
    """
    if platform.libc_ver()[0] == "glibc" and not torch.cuda.is_available():
        trim_threshold, mmap_threshold = -1, -3  # from <malloc.h>
        for option in (trim_threshold, mmap_threshold):
            ctypes.CDLL(None).mallopt(option, largest)


def refuse_unusable_gpu() -> None:
    """Stop if the machine has a GPU that PyTorch cannot use, unless the CPU was asked for."""
    if torch.cuda.is_available() or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return
    driver = ""
    if shutil.which("nvidia-smi"):
        query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
        answer = subprocess.run(query, capture_output=True, text=True, check=False)
        driver = "" if answer.returncode else answer.stdout.strip().partition("\n")[0]
    if not (driver or torch.cuda.device_count()):
        return
    major = driver.partition(".")[0]
    # Each major version of CUDA runs on drivers from 580 (13), 525 (12) and 450 (11).
    wheel = "cu126" if not major.isdigit() or 525 <= int(major) < 580 else "cu130"
    wheel = "cu118" if major.isdigit() and int(major) < 525 else wheel
    build = f"built for CUDA {torch.version.cuda}" if torch.version.cuda else "built without CUDA"
    raise FewShotError(
        f"This machine has a GPU (driver {driver or 'unknown'}), but torch {torch.__version__}, "
        f"{build}, cannot use it. Install the {wheel} wheels of torch and torchvision (see "
        "pytorch.org/get-started), or set CUDA_VISIBLE_DEVICES='' to run on the CPU"
    )


def choose_slurm_port() -> None:
    """Give each Slurm job and step a port of its own, so that two can share a node."""
    job, step = (int(os.environ.get(f"SLURM_{name}_ID", 0)) for name in ("JOB", "STEP"))
    os.environ.setdefault("MASTER_PORT", str(10000 + (job + 7919 * step) % 20000))


def init_gloo(launcher: str, timeout: float = 1800, port: int | None = None, **_: object) -> None:
    """Join the other processes on a machine without a GPU, which mmengine cannot do."""
    env = os.environ
    if launcher == "slurm":
        command = ["scontrol", "show", "hostname", env["SLURM_NODELIST"]]
        env.setdefault("MASTER_ADDR", subprocess.check_output(command, text=True).split()[0])
        env.update(RANK=env["SLURM_PROCID"], WORLD_SIZE=env["SLURM_NTASKS"])
    elif launcher == "mpi":
        env.update(RANK=env["OMPI_COMM_WORLD_RANK"], WORLD_SIZE=env["OMPI_COMM_WORLD_SIZE"])
    env["MASTER_PORT"] = str(port or env.get("MASTER_PORT", 29500))
    dist.init_process_group("gloo", timeout=datetime.timedelta(seconds=timeout))
    # gloo's threads abort the process if they are still at work when Python shuts down.
    atexit.register(_leave)


def _leave() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()
