"""`segment` and `classify` on several processes write what one process writes."""

import os
import subprocess
import sys

import pytest
from PIL import Image
from support import command, finish

from mmfewshot_ext.datasets.readers import ShapeScenes

CLI = [sys.executable, "-m", "mmfewshot_ext.cli"]


@pytest.fixture(autouse=True)
def images(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for folder in ("photos", "examples", "masks", "classes/a", "classes/b"):
        (tmp_path / folder).mkdir(parents=True)
    for number in range(7):
        image, labels = ShapeScenes().read(f"val-{number}")
        Image.fromarray(image).save(f"photos/{number}.png")
        if number < 2:
            Image.fromarray(image).save(f"examples/{number}.png")
            Image.fromarray(image).save(f"classes/{'ab'[number]}/{number}.png")
            Image.fromarray(labels == labels.max()).save(f"masks/{number}.png")


def start(line, **env):
    env = dict(os.environ, OMP_NUM_THREADS="1", **env)
    pipes = dict(stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    return subprocess.Popen(list(map(str, line)), env=env, **pipes)


def test_segment_under_torchrun(dbam, tmp_path):
    line = "segment", "photos", "--support", "examples", "--masks", "masks"
    line += "--model", "dbam_shapes", "--weights", dbam, "--batch-size", 2
    assert command(*line, "--out", "one") == 0
    torchrun = "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=2"
    output = finish(start([sys.executable, *torchrun, *CLI[1:], *line, "--out", "two"]))
    assert output.count("Segmented 7 of 7 images") == 1
    for name in ("summary.json", *(f"{number}.png" for number in range(7))):
        assert (tmp_path / "two" / name).read_bytes() == (tmp_path / "one" / name).read_bytes()


def test_classify_under_slurm(csam, tmp_path, port):
    (tmp_path / "photos/3.png").write_bytes(b"damaged")
    line = "classify", "photos", "--support", "classes", "--model", "csam_shapes", "--weights", csam
    assert command(*line, "--out", "one.csv") == 1
    (tmp_path / "scontrol").write_text("#!/bin/sh\necho 127.0.0.1\n")
    (tmp_path / "scontrol").chmod(0o755)
    env = dict(SLURM_STEP_ID="0", SLURM_NTASKS="2", SLURM_NODELIST="node", MASTER_PORT=port)
    env["PATH"] = f"{tmp_path}{os.pathsep}{os.environ['PATH']}"
    tasks = [start([*CLI, *line, "--out", "two.csv"], SLURM_PROCID=rank, **env) for rank in "01"]
    finish(tasks[1])
    assert "Classified 6 of 7 images" in tasks[0].communicate(timeout=60)[0]
    assert (tmp_path / "two.csv").read_text() == (tmp_path / "one.csv").read_text()
