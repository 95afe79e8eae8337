import pytest
from colour_models import save, scene, write_config
from support import command


@pytest.fixture
def segment(tmp_path, monkeypatch):
    """Runs the command with a model that matches colours, and reads images at their own size."""
    monkeypatch.chdir(tmp_path)
    config = write_config(tmp_path, "segment")
    config.write_text("model = dict(type='ColourSegmentor')\ntest_pipeline = []\n")
    for name, labels in ("one", (0, 1, 2)), ("two", (2, 0, 1)):
        save(f"images/{name}.png", scene(*labels)[0])
        save(f"masks/{name}.png", scene(*labels)[1])

    def run(line, *more):
        examples = [] if "--support" in line else ["--support", "images", "--masks", "masks"]
        return command("segment", *line.split(), *examples, *more, "--model", config)

    run.config = config
    return run
