import gc
import os
import socket
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from filelock import FileLock
from hypothesis import settings
from support import command, train, write_released

from mmfewshot_ext.engine.checkpoints.checkpoint import latest_checkpoint

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")
if os.environ.get("PYTEST_XDIST_WORKER"):
    torch.set_num_threads(1)


def pytest_collection_finish():
    gc.freeze()  # or else each full collection searches the libraries' half a million objects


def pytest_unconfigure():
    gc.unfreeze()  # or else Triton prints a list of its objects as leaks


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Dataset indexes go to a scratch folder. Downloaded weights stay where they are."""
    home = os.environ.get("XDG_CACHE_HOME", "~/.cache")
    os.environ.setdefault("HF_HOME", os.path.expanduser(f"{home}/huggingface"))  # noqa: PTH111
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return str(probe.getsockname()[1])


@pytest.fixture
def launched(monkeypatch):
    """The tools that `cross-validate` starts, which here run in this process."""
    lines = []

    class Finished:
        def __init__(self, line, **_):
            lines.append([Path(line[1]).stem, *line[2:]])
            self.returncode = command(*lines[-1])

        def poll(self):
            return self.returncode

    monkeypatch.setattr("mmfewshot_ext.apis.jobs.subprocess", SimpleNamespace(Popen=Finished))
    return lines


@pytest.fixture(scope="session")
def train_once(tmp_path_factory):
    """Trains a config for all of xdist's workers: the first to ask does it, and the others wait."""
    root = tmp_path_factory.getbasetemp()
    if os.environ.get("PYTEST_XDIST_WORKER"):
        root = root.parent

    def checkpoint_of(config, **options):
        folder, done = root / f"trained_{config}", root / f"trained_{config}.done"
        with FileLock(root / f"trained_{config}.lock"):
            if not done.exists():
                train(config, folder, **options)
                done.touch()
        return latest_checkpoint(folder)

    return checkpoint_of


@pytest.fixture(scope="session")
def stage_1(train_once):
    return train_once("pspnet_shapes", steps=150)


@pytest.fixture(scope="session")
def dbam(train_once, stage_1):
    return train_once("dbam_shapes", steps=300, base_checkpoint=stage_1)


@pytest.fixture(scope="session")
def csam(train_once):
    return train_once("csam_shapes", steps=30)


@pytest.fixture(scope="session")
def released_bam(tmp_path_factory):
    """Converted checkpoints of the seeded BAM models, by their shots."""
    folder = tmp_path_factory.mktemp("released")
    converted = {}
    for shots, prefix in ((1, ""), (5, "module.")):
        source = write_released(f"{shots}shot", folder / "released.pth", prefix)
        converted[shots] = folder / f"bam_{shots}shot.pth"
        assert command("convert", "bam", source, converted[shots], "--fold", 0) == 0
    return converted
