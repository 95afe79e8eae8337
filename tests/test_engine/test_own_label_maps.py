"""Folds, validation classes and a name for one's own label maps, and tests across datasets."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import command, dataset_of, last_error, score, train, write_config

from mmfewshot_ext.datasets.readers import CocoJSON, LabelMapFolders
from mmfewshot_ext.engine.config.catalog import load_config
from mmfewshot_ext.engine.config.checked_config import checked_config
from mmfewshot_ext.errors import FewShotError

CLASSES = ["a", "b", "c", "d", "e"]


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for images in ("train", "val"):
        for number in range(10):
            labels = np.zeros((40, 40), np.uint8)
            labels[10:30, 10:30] = number % 5 + 1
            for folder, pixels in (("img_dir", labels * 40 + number), ("ann_dir", labels)):
                Path("data", folder, images).mkdir(parents=True, exist_ok=True)
                Image.fromarray(pixels).save(f"data/{folder}/{images}/{number}.png")


def config_of(base, *lines, **reader):
    reader = dict(_delete_=True, type="LabelMapFolders", classes=CLASSES, **reader)
    settings = "data_root = 'data'\nnum_episodes = 4\nnum_seeds = 1"
    return write_config(".", base, f"reader = {reader}", settings, *lines)


def test_folds_validation_classes_and_a_name(launched):
    lines = (
        "_dataset = dict(_base_.test_dataloader.dataset, split='val')",
        "val_dataloader = dict(_delete_=True, dataset=_dataset)",
        "val_cfg = dict(_delete_=True, type='EpisodeValLoop')",
        "val_evaluator = dict(_delete_=True, type='EpisodeIoU')",
        "default_hooks = dict(checkpoint=dict(save_best='mIoU'))",
    )
    config = config_of("dbam_shapes", *lines, folds=2, val_classes=["c"], name="Nuts | *Bolts* 5%")
    for split, names in {"train": ["a", "d"], "val": ["c"], "test": ["b", "e"]}.items():
        assert list(dataset_of(config, split, fold=1).class_names.values()) == names
    line = "cross-validate", config, "--shots", 1, "--work-dir", "."
    assert command(*line, "--base-options", "train_cfg.max_iters=1", train_cfg__max_iters=1) == 0
    table = Path("table.md").read_text()
    assert "Fold 1" in table and "Fold 2" not in table and "Chosen" not in table
    assert r"Nuts \| \*Bolts\* 5%" in table
    results = next(Path("test").glob("*/results.json")).read_text()
    assert '"chosen_on_test_classes": false' in results


@pytest.mark.parametrize("reader", [LabelMapFolders, CocoJSON])
def test_folds_by_name_and_what_is_refused(reader):
    named = reader(CLASSES, folds=[["a"], ["e", "b"]], fold=1)
    assert (named.novel_ids, named.base_ids, named.num_folds) == ([2, 5], [1, 3, 4], 2)
    for options, message in (
        (dict(folds=2, fold=2), "fold must be 0 or 1"),
        (dict(folds=6), "from 2 to 5"),
        (dict(folds=["a", "b"]), "a list of class names for each fold"),
        (dict(folds=[["a"], ["x"]]), r"not \['x'\]"),
        (dict(folds=2, novel_classes=["a"]), "not both"),
        (dict(folds=[["a"], ["b"]], val_classes=["b"]), "must not be novel too: b"),
        (dict(), "novel_classes must be"),
    ):
        with pytest.raises(FewShotError, match=message):
            reader(CLASSES, **options)


def test_folds_that_the_data_does_not_have(capsys):
    config = config_of("dbam_shapes", novel_classes=["a"])
    assert command("cross-validate", config, "--folds", 0, 1) == 1
    assert "has no folds" in last_error(capsys)
    assert command("train", config, fold=1) == 1
    assert "fold=1 has no effect" in last_error(capsys)
    assert command("cross-validate", "dbam_shapes", "--folds", 4) == 1
    assert "fold must be 0, 1, 2 or 3" in last_error(capsys)


def test_another_dataset_with_one_novel_class(stage_1, capsys):
    checkpoint = train("dbam_shapes", "work", steps=1, base_checkpoint=stage_1)
    assert command("test", config_of("dbam_shapes", novel_classes=["a"]), checkpoint) == 1
    assert "train_reader" in last_error(capsys)

    lines = "train_reader = dict(type='ShapeScenes')", "test_evaluator = dict(type='BaselineIoU')"
    config = config_of("dbam_shapes", *lines, novel_classes=["a"])
    results = score(config, checkpoint, "work")
    assert results["mIoU_all_foreground"] == 25 and "mIoU_wrong_support" in results
    dataset = dataset_of(config)
    (wrong,) = dataset.wrong_supports(dataset.episode(0, 0), 0)
    assert wrong.class_id != 1 and wrong.class_id in dataset.areas[wrong.image]

    for path in Path("data").glob("*/val/[!05].png"):
        path.unlink()
    results = score(config, checkpoint, "work")
    assert results["mIoU_all_foreground"] == 25 and "mIoU_wrong_support" not in results


def test_tta_is_refused_except_in_a_stock_config(capsys):
    config = write_config(".", "pspnet_shapes", "tta_model = dict(type='SegTTAModel')")
    assert command("train", config) == 1
    assert "tta_model has no effect" in last_error(capsys)
    Path("stock.py").write_text(
        "_base_ = 'mmseg::pspnet/pspnet_r18-d8_4xb2-80k_cityscapes-512x1024.py'\n"
        "tta_model = dict(type='SegTTAModel')\n"
    )
    assert checked_config(load_config("stock.py"))[1].tta_model.type == "SegTTAModel"
