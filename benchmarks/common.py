"""Timing, and the data that every side is timed on."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image

ROOT = Path(__file__).resolve().parent.parent
FOLD_IMAGES, FOLD_EPISODES = 364, 5000  # PASCAL-5i fold 0
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
BATCH = 8 if DEVICE == "cuda" else 2  # episodes in a timed training step


@dataclass
class Data:
    voc: Path
    mini: Path
    scratch: Path
    amp: bool = False  # this and the next are for our side of a training row
    compile: bool = False


def everyday_example(voc):
    """The first photo whose objects fill a fifth of it, so that it needs no tiles, and its mask."""
    for path in sorted((voc / "SegmentationClass").iterdir()):
        labels = np.asarray(Image.open(path))
        mask = (labels > 0) & (labels < 255)
        if mask.mean() > 0.2:
            return voc / "JPEGImages" / f"{path.stem}.jpg", mask
    raise ValueError(f"No object in {voc} is large enough")


def seconds(work, repeats=3):
    """The median time of a call, after one to warm up.

    A GPU works behind the host, so there each measurement is of ten calls in a row.
    """
    calls = 10 if DEVICE == "cuda" else 1
    times = []
    for _ in range(1 + repeats):
        start = time.perf_counter()
        for _ in range(calls):
            work()
        if DEVICE == "cuda":
            torch.cuda.synchronize()
        times.append((time.perf_counter() - start) / calls)
    return statistics.median(times[1:])


def time_calls(owner, names):
    """A list that receives the CPU seconds of each call of these methods."""
    seconds = []

    def timed(method):
        def call(*arguments):
            start, result = time.thread_time(), method(*arguments)
            seconds.append(time.thread_time() - start)
            return result

        return call

    for name in names:
        setattr(owner, name, timed(getattr(owner, name)))
    return seconds


def command(*arguments, **options):
    """Run `mmfewshot-ext` as a user does. Returns its seconds and its peak memory in MB."""
    pairs = [f"{key}={value}" for key, value in options.items()]
    line = [sys.executable, "-m", "mmfewshot_ext.cli", *map(str, arguments)]
    line += ["--cfg-options", *pairs] if pairs else []
    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        _, status, usage = os.wait4(subprocess.Popen(line, stdout=log, stderr=log).pid, 0)
        elapsed = time.perf_counter() - start
        log.seek(0)
        assert status == 0, log.read()[-3000:]
    return elapsed, usage.ru_maxrss / 1024
