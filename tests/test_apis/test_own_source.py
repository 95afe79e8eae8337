"""`cross-validate` follows the source of the user's own modules."""

import sys
from pathlib import Path

from support import command, write_config

from mmfewshot_ext.apis.own_source import named_modules
from mmfewshot_ext.engine.config.catalog import load_config


def test_a_changed_module_is_trained_again(launched, tmp_path, monkeypatch):
    def tools():
        launched.clear()
        line = "cross-validate", config, "--shots", 1
        assert command(*line, train_cfg__max_iters=1, num_episodes=1) == 0
        return [line[0] for line in launched]

    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("study_parts/deep").mkdir(parents=True)
    Path("study.py").write_text("import numpy\ndef forward():\n    import study_parts.scale\n")
    Path("study_parts/__init__.py").write_text("")
    Path("study_parts/scale.py").write_text("from .deep.constants import SCALE\n")
    constants = Path("study_parts/deep/constants.py")
    constants.write_text("SCALE = 1\n")
    config = write_config(tmp_path, "csam_shapes", "custom_imports = dict(imports=['study'])")
    assert tools() == ["train", "test"]
    constants.write_text("SCALE = 1  # a comment\n")
    assert tools() == []
    constants.write_text("SCALE = 2\n")
    assert tools() == ["train", "test"]
    del sys.modules["study"]


def test_a_class_in_another_toolbox_s_registry_is_followed(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "study_loss.py").write_text(
        "from mmseg.registry import MODELS\n@MODELS.register_module()\nclass StudyLoss: ...\n"
    )
    loss = "model = dict(loss_decode=dict(type='mmseg.StudyLoss'))"
    config = write_config(tmp_path, "dbam_shapes", "import study_loss", loss)
    assert "study_loss" in named_modules(load_config(config))
