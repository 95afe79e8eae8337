import os
import socket
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from hypothesis import settings
from support import command, train, write_released

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")
if os.environ.get("PYTEST_XDIST_WORKER"):
    torch.set_num_threads(1)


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
def stage_1(tmp_path_factory):
    return train("pspnet_shapes", tmp_path_factory.mktemp("stage_1"), steps=150)


@pytest.fixture(scope="session")
def dbam(tmp_path_factory, stage_1):
    return train("dbam_shapes", tmp_path_factory.mktemp("dbam"), steps=300, base_checkpoint=stage_1)


@pytest.fixture(scope="session")
def csam(tmp_path_factory):
    return train("csam_shapes", tmp_path_factory.mktemp("csam"), steps=30)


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
