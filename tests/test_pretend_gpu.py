"""Runs `test_cuda.py` on the pretend device, where there is no real one."""

import os
import re
import subprocess
import sys

import pytest
import torch
from support import ROOT


@pytest.mark.skipif(torch.cuda.is_available(), reason="the real GPU runs these tests")
@pytest.mark.skipif(torch.__version__ < "2.14", reason="the device needs torch 2.14 or later")
def test_the_cuda_path():
    path = os.pathsep.join([str(ROOT / "tests/pretend_gpu"), os.environ.get("PYTHONPATH", "")])
    env = {key: value for key, value in os.environ.items() if not key.startswith("PYTEST_")}
    line = [sys.executable, "-m", "pytest", "-q", "-p", "pretend_gpu", "tests/test_cuda.py"]
    env |= dict(PYTHONPATH=path, OMP_NUM_THREADS="1")
    done = subprocess.run(line, cwd=ROOT, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-6000:]
    assert re.search(r"\d+ passed", done.stdout) and "skipped" not in done.stdout
