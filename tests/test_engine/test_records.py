"""A run keeps its record: what it was trained on, under which rules, and its checkpoints."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from support import command, last_error, score, train, write_config

from mmfewshot_ext.engine.checkpoints.checkpoint import read_checkpoint


@pytest.fixture
def own_classes(tmp_path, monkeypatch):
    """A config on a folder of classes that differ in colour."""
    monkeypatch.chdir(tmp_path)
    for label in range(8):
        Path(f"data/{label}").mkdir(parents=True)
        for number in range(4):
            Image.new("RGB", (28, 28), (30 * label, number, 0)).save(f"data/{label}/{number}.png")
    lines = "reader = dict(type='ClassFolders')\ndata_root = 'data'\nnum_ways = 2\nnum_queries = 2"
    return write_config(tmp_path, "csam_shapes", lines, "num_episodes = 4")


def change_one_pixel(path):
    pixels = np.array(Image.open(path))
    pixels[0, 0, 2] += 1
    Image.fromarray(pixels).save(path)


def test_resuming_takes_a_moved_folder_but_not_other_data(own_classes, capsys):
    first = read_checkpoint(train(own_classes, "work", steps=1)).provenance
    shutil.move("data", "moved")
    second = read_checkpoint(train(own_classes, "work", "--resume", steps=2, data_root="moved"))
    assert (
        second.provenance.details["trained_data"] == first.details["trained_data"] != "unverified"
    )
    change_one_pixel("moved/0/3.png")
    assert command("train", own_classes, "--work-dir", "work", "--resume", data_root="moved") == 1
    assert "was trained with other images or labels" in last_error(capsys)


def test_another_rule_cannot_be_resumed_and_stays_on_record_after_load_from(
    stage_1, tmp_path, capsys
):
    first = train(
        "dbam_shapes", tmp_path, steps=1, base_checkpoint=stage_1, drop_novel_images=False
    )
    assert command("train", "dbam_shapes", "--work-dir", tmp_path, "--resume") == 1
    assert "drop_novel_images=False, but this config has True" in last_error(capsys)
    second = train("dbam_shapes", tmp_path / "second", steps=1, load_from=first)
    results = score("dbam_shapes", second, tmp_path, num_episodes=1)
    assert (results["drop_novel_images"], results["started_from_drop_novel_images"]) == (
        True,
        False,
    )
    assert results["base_checkpoint_state"] == "verified"


def test_resuming_from_an_earlier_checkpoint_keeps_the_later_one(tmp_path):
    options = dict(default_hooks__checkpoint__interval=2)
    finished = train("csam_shapes", tmp_path, **options).read_bytes()
    flags = "--resume", tmp_path / "iter_2.pth"
    again = train("csam_shapes", tmp_path, *flags, optim_wrapper__optimizer__lr=0.1, **options)
    assert again.read_bytes() != finished
    assert read_checkpoint(*tmp_path.glob("earlier_*")).path.read_bytes() == finished
    assert (tmp_path / "iter_2.pth").is_file()


def test_a_better_score_deletes_nothing_of_the_run_that_was_resumed(tmp_path):
    lines = "val_dataloader = _base_.test_dataloader\nval_cfg = dict()\nnum_episodes = 5"
    lines += "\nval_evaluator = dict(type='EpisodeAccuracy')"
    config = write_config(tmp_path, "csam_shapes", lines)
    best = dict(default_hooks__checkpoint__save_best="accuracy")
    first = train(config, tmp_path / "first", steps=1, **best)
    train(config, tmp_path / "second", "--resume", first, steps=25, **best)
    assert [len(list(tmp_path.glob(f"{run}/best_*.pth"))) for run in ("first", "second")] == [1, 1]


def test_stage_2_refuses_a_stage_1_that_is_unfinished_or_saw_other_data(tmp_path, capsys):
    train("pspnet_shapes", tmp_path, steps=2, default_hooks__checkpoint__interval=1)
    for checkpoint, options, problem in (
        ("iter_1.pth", {}, "is unfinished, at step 1 of 2"),
        ("iter_2.pth", {"reader.size": 95}, "was trained on other images or labels"),
    ):
        options |= dict(base_checkpoint=tmp_path / checkpoint)
        assert command("train", "dbam_shapes", "--work-dir", tmp_path / "two", **options) == 1
        assert problem in last_error(capsys)
        trusted = train(
            "dbam_shapes", tmp_path / "two", steps=1, trust_base_checkpoint=True, **options
        )
        assert problem in read_checkpoint(trusted).provenance.details["base_checkpoint_state"]


def test_stage_1_needs_a_base_class(tmp_path, capsys):
    for folder in ("img_dir/train", "ann_dir/train"):
        (tmp_path / folder).mkdir(parents=True)
        Image.new("L", (20, 20), 1).save(tmp_path / folder / "a.png")
    for classes in (["cell"], ["cell", "dust"]):
        reader = dict(type="LabelMapFolders", classes=classes, novel_classes=["cell"])
        config = write_config(tmp_path, "pspnet_shapes", f"reader = {reader}")
        assert command("train", config, "--work-dir", tmp_path / "work", data_root=tmp_path) == 1
        assert "shows a base class" in last_error(capsys)


def test_plain_resnet_weights_do_not_load_into_the_deep_stem(tmp_path, capsys):
    torch.save(timm.create_model("resnet18").state_dict(), tmp_path / "plain.pth")
    options = {"reader.type": "ShapeScenes", "reader.num_images": 4, "model.backbone.depth": 18}
    options |= {"model.backbone.stem_channels": 64, "model.decode_head.in_channels": 512}
    options["model.backbone.pretrained"] = tmp_path / "plain.pth"
    assert command("train", "pspnet_r50-released_pascal-5i", "--work-dir", tmp_path, **options) == 1
    assert "has no weights that fit stem.0.weight" in last_error(capsys)


def test_cross_validate_follows_the_content_of_its_data(own_classes, launched, capsys):
    def tools(status=0, **options):
        launched.clear()
        line = "cross-validate", own_classes, "--shots", 1
        assert command(*line, train_cfg__max_iters=1, **options) == status
        return [line[0] for line in launched]

    assert tools() == ["train", "test"]
    shutil.move("data", "moved")
    assert tools(status=1) == [] and "does not exist" in last_error(capsys)
    assert tools(data_root="moved") == []
    change_one_pixel("moved/3/0.png")  # of a test class
    assert tools(data_root="moved") == ["test"]
    change_one_pixel("moved/0/0.png")
    assert tools(data_root="moved") == ["train", "test"]


def test_cross_validate_gives_an_interval_that_covers_training(own_classes, launched, tmp_path):
    faster = tmp_path / "faster.py"
    faster.write_text("_base_ = 'config.py'\noptim_wrapper = dict(optimizer=dict(lr=0.01))\n")
    line = "cross-validate", own_classes, faster, "--shots", 1, "--seeds", 2, "--work-dir", "table"
    assert command(*line, train_cfg__max_iters=1) == 0
    runs = [
        read_checkpoint(path).contents["meta"]["seed"] for path in Path("table/train").iterdir()
    ]
    assert sorted(runs) == [0, 0, 1, 1]
    table = Path("table/table.md").read_text()
    assert " to " in table and "Deviation between seeds" in table and "no interval" not in table


def test_the_offline_option_reaches_stage_1_under_cross_validate(launched, tmp_path):
    small = dict(channels=(16, 32, 48, 48), stem_width=8)
    weights = timm.create_model("resnet10t", **small).state_dict()
    torch.save(weights, tmp_path / "offline.pth")
    line = "cross-validate", "dbam_shapes", "--work-dir", tmp_path, "--folds", 0, "--shots", 1
    line += "--base-options", "train_cfg.max_iters=1", "optim_wrapper.optimizer.lr=0"
    options = dict(train_cfg__max_iters=1, num_episodes=1, reader__num_images=40)
    assert command(*line, model__backbone__pretrained=tmp_path / "offline.pth", **options) == 0
    state = read_checkpoint(*tmp_path.glob("train/dbam_*")).state_dict
    assert torch.equal(state["backbone.net.conv1.0.weight"], weights["conv1.0.weight"])


def test_a_dumped_config_starts_a_new_run_and_follows_its_folder(tmp_path, capsys):
    train("csam_shapes", tmp_path / "run", steps=1)
    last = train("csam_shapes", tmp_path / "run", "--resume", steps=2)
    dumped = tmp_path / "run/csam_shapes.py"
    assert (
        read_checkpoint(train(dumped, tmp_path / "new", steps=1, randomness__seed=7)).contents[
            "meta"
        ]["seed"]
        == 7
    )
    for options, message in (
        ({"randomness.seed": 7}, "seed=0"),
        ({"train_cfg.max_iters": 1}, "past"),
        ({"train_ways": 3}, "ways=5"),
    ):
        assert command("train", dumped, "--resume", **options) == 1
        assert message in last_error(capsys)
    shutil.copytree(tmp_path / "run", tmp_path / "copy")
    assert (
        command("train", tmp_path / "copy/csam_shapes.py", "--resume", train_cfg__max_iters=3) == 0
    )
    assert (tmp_path / "copy/iter_3.pth").is_file() and read_checkpoint(
        tmp_path / "run"
    ).path == last


def test_a_config_in_its_own_work_folder_is_not_replaced(tmp_path):
    config = write_config(tmp_path, "csam_shapes", "# my notes")
    train(config, tmp_path, steps=1)
    assert "# my notes" in config.read_text() and (tmp_path / "config_merged.py").is_file()


def test_longer_epochs_replace_no_checkpoint(tmp_path):
    options = dict(default_hooks__checkpoint__by_epoch=True, default_hooks__checkpoint__interval=1)
    first = train(
        "csam_shapes", tmp_path, steps=3, train_dataloader__num_batch_per_epoch=1, **options
    ).read_bytes()
    train(
        "csam_shapes",
        tmp_path,
        "--resume",
        steps=6,
        train_dataloader__num_batch_per_epoch=2,
        **options,
    )
    assert read_checkpoint(*tmp_path.glob("earlier_*")).path.read_bytes() == first


def test_two_runs_cannot_share_a_folder_of_checkpoints(tmp_path, capsys):
    shared = dict(default_hooks__checkpoint__out_dir=tmp_path / "store")
    train("csam_shapes", tmp_path / "a/run", steps=1, **shared)
    assert command("train", "csam_shapes", "--work-dir", tmp_path / "b/run", **shared) == 1
    assert "holds another run" in last_error(capsys)


def test_a_type_with_no_weights_is_part_of_the_record(stage_1, tmp_path, capsys):
    other = dict(model__decode_head__act_cfg__type="Sigmoid")
    assert command("test", "pspnet_shapes", stage_1, "--work-dir", tmp_path, **other) == 1
    assert "act_cfg.type=ReLU, but this config has Sigmoid" in last_error(capsys)
