"""Early stops, and results that say how their checkpoint was chosen."""

import csv
from pathlib import Path

import pytest
from support import command, score, train, write_config

from mmfewshot_ext.engine.checkpoints.checkpoint import read_checkpoint

SMALL = "reader = dict(num_images=40)\nnum_episodes = 2\nnum_seeds = 1"
VALIDATED = """
val_dataloader = dict(_delete_=True, dataset=dict(_base_.test_dataloader.dataset, split="val"))
val_cfg = dict(_delete_=True)
val_evaluator = dict(_base_.test_evaluator, _delete_=True)
train_cfg = dict(max_iters=6, val_interval=2)
"""
STOPS = "custom_hooks = [dict(type='EarlyStoppingHook', monitor='mIoU', stopping_threshold=-1.0)]"
KEEPS_BEST = "default_hooks = dict(checkpoint=dict(save_best='mIoU'))"


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def config_of(name, *lines):
    return write_config(".", "hsnet_shapes", SMALL, VALIDATED, *lines, name=f"{name}.py")


@pytest.mark.parametrize("by_epoch", [False, True])
def test_a_stage_1_that_stops_early_starts_stage_2(by_epoch):
    config = write_config(".", "pspnet_shapes", "reader = dict(num_images=40)", VALIDATED, STOPS)
    first = train(config, "first", steps=6, default_hooks__checkpoint__by_epoch=by_epoch)
    assert first.name == ("epoch_1.pth" if by_epoch else "iter_2.pth")
    second = train("dbam_shapes", "second", steps=1, base_checkpoint="first", reader__num_images=40)
    assert read_checkpoint(second).provenance.details["base_checkpoint_state"] == "verified"


def test_an_early_stop_is_on_record_and_stays_there():
    config = config_of("stops", STOPS)
    results = score(config, train(config, "work", steps=6), "work")
    assert (results["trained_steps"], results["planned_steps"]) == (2, 6)
    assert results["chosen_by"] == "early stopping" and results["chosen_on_test_classes"] is True
    plain = config_of("plain")
    later = score(plain, train(plain, "later", steps=1, load_from="work"), "later")
    assert "chosen_by" not in later and later["chosen_on_test_classes"] is True
    resumed = read_checkpoint(train(plain, "work", "--resume", steps=3)).provenance.details
    assert resumed["trained_steps"] == 3 and "stopped_early" not in resumed


def test_only_the_best_checkpoint_is_marked():
    config = config_of("best", KEEPS_BEST)
    last = train(config, "work", steps=2)
    assert "chosen_on_test_classes" not in score(config, last, "work")
    results = score(config, *Path("work").glob("best_*.pth"), "work")
    assert results["chosen_by"] == "save_best" and results["chosen_on_test_classes"] is True


def test_the_tables_mark_both(launched):
    configs = config_of("plain"), config_of("stops", STOPS), config_of("best", KEEPS_BEST)
    line = "cross-validate", *configs, "--folds", 0, "--shots", 1, "--work-dir", "."
    assert command(*line, train_cfg__max_iters=3) == 0
    assert Path(launched[-1][2]).name.startswith("best_")
    rows = csv.DictReader(Path("table.csv").read_text("utf-8-sig").splitlines())
    assert [row["Chosen on test classes"] for row in rows] == ["", "yes", "yes"]
    assert "Chosen on test classes" in Path("table.md").read_text()
    assert Path("table.tex").read_text().count(r"\dagger") == 3
