"""Helpers that tests of several folders use."""

import atexit
import dataclasses
import functools
import json
import os
import shutil
import subprocess
import sys
import tempfile
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from mmengine.registry import DefaultScope

from mmfewshot_ext import cli
from mmfewshot_ext.engine.checkpoints.checkpoint import read_checkpoint
from mmfewshot_ext.engine.config.catalog import load_config
from mmfewshot_ext.engine.config.settings import build_dataset, model_config
from mmfewshot_ext.registry import MODELS

ROOT = Path(__file__).parent.parent
DATA = Path(__file__).parent / "data"


def real(variable, *parts):
    """A path under the folder that an environment variable names; skips the test without it."""
    if not os.environ.get(variable):
        pytest.skip(f"needs real data: set {variable}")
    return Path(os.environ[variable], *parts)


real_data = functools.partial(real, "MMFEWSHOT_DATA")
reference = functools.partial(real, "MMFEWSHOT_REFERENCE")


def cfg_options(options):
    return (
        ["--cfg-options", *(f"{key}={value}" for key, value in options.items())] if options else []
    )


def command(*arguments, **options):
    """Run `mmfewshot-ext` in this process, and return its exit status. `a__b` is the key `a.b`."""
    options = {key.replace("__", "."): value for key, value in options.items()}
    return cli.main([*map(str, arguments), *cfg_options(options)])


def train(config, work_dir, *flags, steps=4, **options):
    status = command(
        "train", config, "--work-dir", work_dir, *flags, train_cfg__max_iters=steps, **options
    )
    assert status == 0
    return read_checkpoint(work_dir).path


def score(config, checkpoint, work_dir, *flags, **options):
    out = Path(work_dir, "metrics.json")
    inputs = [config, checkpoint] if checkpoint else [config]
    assert command("test", *inputs, "--work-dir", work_dir, "--out", out, *flags, **options) == 0
    return json.loads(out.read_text())


def without_masks(support):
    """A support that has forgotten its examples' masks, so that the model segments those too."""
    shared = {key: value for key, value in support.shared.items() if not key.startswith("given.")}
    return dataclasses.replace(support, shared=shared)


def last_error(capsys):
    return capsys.readouterr().err.strip().splitlines()[-1]


@functools.cache
def warm_python():
    """A `python` command that need not import the libraries again: see `warm_python.py`."""
    if sys.platform != "linux":  # elsewhere, the system's libraries may not survive a fork
        return sys.executable
    folder = tempfile.mkdtemp()  # pytest's folders have paths too long for a socket
    server = subprocess.Popen(
        [sys.executable, "-u", ROOT / "tests/warm_python.py", "serve", folder],
        env=dict(os.environ, OMP_NUM_THREADS="1"),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    )
    atexit.register(shutil.rmtree, folder)
    atexit.register(server.communicate)
    assert server.stdout.readline() == b"ready\n"
    return f"{folder}/python"


def script(name, *arguments, env=None, cold=False, **options):
    """Start one of the tools as its own process. A `cold` one does its own imports."""
    python = sys.executable if cold else warm_python()
    launcher = ["bash"] if name.endswith(".sh") else [python]
    env = dict(os.environ, PYTHON=python, OMP_NUM_THREADS="1", **(env or {}))
    line = [*launcher, ROOT / "tools" / name, *map(str, arguments), *cfg_options(options)]
    return subprocess.Popen(
        line, env=env, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )


def finish(process):
    output, _ = process.communicate(timeout=600)
    assert process.returncode == 0, output[-4000:]
    return output


def model_of(config, options=None):
    with DefaultScope.overwrite_default_scope("mmfewshot_ext"):
        return MODELS.build(model_config(load_config(config, options)))


def dataset_of(config, split="test", **options):
    cfg = load_config(config, {key.replace("__", "."): value for key, value in options.items()})
    with DefaultScope.overwrite_default_scope("mmfewshot_ext"):
        return build_dataset(cfg, cfg[f"{split}_dataloader"].dataset, testing=split == "test")


def assert_same_weights(first, second, **tolerances):
    states = [read_checkpoint(path).state_dict for path in (first, second)]
    torch.testing.assert_close(*states, **(tolerances or dict(rtol=0, atol=0)))


def write_released(kind, path, prefix=""):
    """Seeded weights in the layout of BAM's released files, behind the stored outputs."""
    recipe = json.loads((DATA / "bam" / "recipe.json").read_text())
    state = {}
    for key, name in recipe["layouts"][kind].items():
        shape, centre, spread = recipe["tensors"][name]
        noise = np.random.RandomState(zlib.crc32(f"0:{name}".encode())).uniform(-1, 1, shape)
        value = (np.reshape(centre, shape) if isinstance(centre, list) else centre) + spread * noise
        dtype = torch.int64 if key.endswith("num_batches_tracked") else torch.float32
        state[prefix + key] = torch.tensor(value).to(dtype)
    torch.save({"epoch": 0, "state_dict": state, "optimizer": {}}, path)
    return path


def write_config(folder, base, *lines, name="config.py"):
    """A user's config that starts from a quickstart one."""
    path = Path(folder, name)
    path.write_text("\n".join([f'_base_ = "mmfewshot_ext::quickstart/{base}.py"', *lines, ""]))
    return path


def write_tiny_dinov2_dbam(folder):
    """The recipe of the shipped DBAM, on small shapes and two blocks with random weights."""
    view = "dataset=dict(pipeline=[dict(type='RandomWarp', size=70, fit=True)])"
    files = {
        "tiny_base.py": [
            "_base_ = 'mmfewshot_ext::base_learner/pspnet_dinov2-s_pascal-5i.py'",
            "model = dict(backbone=dict(pretrained=False))",
        ],
        "tiny_dinov2.py": [
            "_base_ = 'mmfewshot_ext::dbam/dbam_dinov2-s_pascal-5i.py'",
            "base_config, min_pixels, num_episodes = 'tiny_base.py', 100, 3",
            "reader = dict(type='ShapeScenes', num_images=30)",
            "model = dict(backbone=dict(img_size=70, depth=2, out_indices=(0, 1)))",
            "test_dataloader = dict(dataset=dict(pipeline=[dict(type='Stretch', size=70)]))",
        ],
    }
    for name, lines in files.items():
        loader = f"train_dataloader = dict(num_workers=0, {view})"
        Path(folder, name).write_text("\n".join([*lines, loader, ""]))
    return Path(folder, "tiny_dinov2.py")


def logged(work_dir, key):
    """The values of one logged quantity, by step, over all the runs in a folder."""
    files = sorted(Path(work_dir).glob("*/vis_data/scalars.json"))
    rows = [json.loads(line) for file in files for line in file.read_text().splitlines()]
    return {row["step"]: row[key] for row in rows if key in row}
