import pytest
from labelling_tasks import Classify, Segment


@pytest.fixture(scope="session")
def tasks(tmp_path_factory):
    return {kind.name: kind(tmp_path_factory.mktemp("config")) for kind in (Segment, Classify)}


@pytest.fixture(params=["segment", "classify"])
def task(request, tasks, tmp_path, monkeypatch):
    """One of the tasks, in a folder that holds its examples."""
    monkeypatch.chdir(tmp_path)
    tasks[request.param].save_examples()
    return tasks[request.param]
