"""The commands beyond training and testing, the launch scripts, and upstream's doors."""

import csv
import json
import os
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from support import (
    ROOT,
    assert_same_weights,
    command,
    finish,
    last_error,
    model_of,
    score,
    script,
    train,
)

from mmfewshot_ext.cli import test as test_command
from mmfewshot_ext.datasets.readers import ShapeScenes
from mmfewshot_ext.engine.checkpoints.checkpoint import read_checkpoint
from mmfewshot_ext.engine.checkpoints.weights import load_for_inference
from mmfewshot_ext.engine.config.catalog import load_config


@pytest.mark.parametrize(
    ("name", "tiles"), [("dbam", (1, 7)), ("csam", (5, 8)), ("stage_1", (1, 3))]
)
def test_show_dir(name, tiles, request, tmp_path):
    config = "pspnet_shapes" if name == "stage_1" else f"{name}_shapes"
    options = {"reader.num_images": 5} if name == "stage_1" else dict(num_shots=2, num_episodes=5)
    options["default_hooks.visualization.details"] = True
    options["default_hooks.visualization.test_count"] = 3
    score(
        config, request.getfixturevalue(name), tmp_path, "--show-dir", tmp_path / "out", **options
    )
    pictures = sorted((tmp_path / "out").iterdir())
    assert [path.name for path in pictures] == ["0000.png", "0001.png", "0002.png"]
    side = 112 if name == "csam" else 192
    assert Image.open(pictures[0]).size == (tiles[1] * (side + 4), tiles[0] * (side + 24))


@pytest.mark.parametrize("name", ["pspnet", "dbam", "csam"])
def test_browse(name, tmp_path):
    assert command("browse", f"{name}_shapes", "--out", tmp_path, "--count", 2) == 0
    first, second = (np.asarray(Image.open(path)) for path in sorted(tmp_path.iterdir()))
    assert first.shape == second.shape
    assert (first != second).any()


def test_boxes_baselines_and_generalized_scores(dbam, tmp_path):
    def scores(**options):
        return score("dbam_shapes", dbam, tmp_path, num_episodes=20, **options)

    plain = scores(test_evaluator__type="BaselineIoU")
    assert plain["mIoU_all_foreground"] < min(plain["mIoU_prior"], plain["mIoU"])
    assert plain["mIoU_wrong_support"] < plain["mIoU"] / 2
    assert plain["mIoU"] == scores()["mIoU"]
    boxes = scores(test_dataloader__dataset__box_supports=True)
    assert boxes["box_supports"] and boxes["mIoU"] != plain["mIoU"]
    generalized = scores(
        model__generalized_threshold=0.5,
        test_dataloader__dataset__with_base_labels=True,
        test_evaluator__type="GeneralizedIoU",
    )
    assert generalized["mIoU_novel"] == pytest.approx(plain["mIoU"], abs=0.01)


def test_each_fold_has_its_own_default_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("pspnet", "dbam"):
        assert command("train", f"{name}_shapes", fold=2, train_cfg__max_iters=1) == 0
    assert read_checkpoint("work_dirs/dbam_shapes_fold2").provenance.fold == 2


def test_cross_validate(tmp_path, capfd, monkeypatch, launched):
    bam = tmp_path / "my_bam.py"
    bam.write_text(
        f"_base_ = '{ROOT}/configs/quickstart/dbam_shapes.py'\n"
        "model = dict(ensemble=dict(attention=None), loss_pfom=None)\n"
    )
    line = ["cross-validate", bam, "dbam_shapes", "--work-dir", tmp_path, "--folds", 0, 1]
    line += ["--shots", 1, 2, "--train-shots", 1, "--base-options", "train_cfg.max_iters=2"]
    options = dict(train_cfg__max_iters=2, num_episodes=4, reader__num_images=60)
    with monkeypatch.context() as patch:
        test = test_command.run
        patch.setattr(test_command, "run", lambda args: 1 if len(launched) == 4 else test(args))
        assert command(*line, **options) == 1
    assert "Run again to continue" in last_error(capfd)
    assert command(*line, **options) == 0
    tools = [line[0] for line in launched]
    assert (tools.count("train"), tools.count("test")) == (2 + 4, 8 + 1)
    assert command(*line, **options) == 0
    assert len(launched) == 15

    rows = list(csv.DictReader((tmp_path / "table.csv").read_text().splitlines()))
    assert [(row["Config"], row["Shots"]) for row in rows] == [
        (name, shots) for shots in "12" for name in ("my_bam", "dbam_shapes")
    ]
    (results,) = tmp_path.glob("test/dbam_shapes_fold1_2shot_*/results.json")
    assert float(rows[3]["Fold 1"]) == round(json.loads(results.read_text())["mIoU"], 2)
    difference = float(rows[1]["Difference (95 % interval)"].lstrip("'").split()[0])
    assert "no interval" in rows[1]["Difference (95 % interval)"]
    assert difference == pytest.approx(float(rows[1]["mIoU"]) - float(rows[0]["mIoU"]), abs=0.02)
    assert r"my\_bam" in (tmp_path / "table.tex").read_text()


def test_cross_validate_classifies_through_the_launcher(tmp_path, port):
    line = "csam_shapes", "--work-dir", tmp_path, "--shots", 2, "--gpus", 2
    options = {"train_cfg.max_iters": 2, "num_episodes": 3}
    finish(script("cross_validate.py", *line, env={"PORT": port}, **options))
    (results,) = tmp_path.glob("test/*/results.json")
    assert (
        f"{json.loads(results.read_text())['accuracy']:.2f}" in (tmp_path / "table.md").read_text()
    )


def test_slurm_scripts_pass_their_arguments(tmp_path):
    (tmp_path / "srun").write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    (tmp_path / "srun").chmod(0o755)
    env = {
        "PATH": f"{tmp_path}:{os.environ['PATH']}",
        "GPUS": "2",
        "SRUN_ARGS": "--time=5 --mem=1G",
    }
    words = finish(
        script("slurm_test.sh", "gpu", "my job", "a b.py", "c.pth", env=env, cold=True)
    ).splitlines()
    assert {
        "--partition=gpu",
        "--job-name=my job",
        "--ntasks=2",
        "--gres=gpu:2",
        "--mem=1G",
    } <= set(words)
    assert words[-5:] == [str(ROOT / "tools/test.py"), "a b.py", "c.pth", "--launcher", "slurm"]


@pytest.mark.parametrize(("package", "name"), [("mmseg", "pspnet"), ("mmpretrain", "csam")])
def test_upstream_s_train_script_and_the_saved_config(package, name, tmp_path):
    stock = Path(__import__(package).__file__).parent / ".mim/tools/train.py"
    config = ROOT / f"configs/quickstart/{name}_shapes.py"
    steps = {"train_cfg.max_iters": 3}
    finish(script(str(stock), config, "--work-dir", tmp_path / "a", cold=True, **steps))
    finish(script("train.py", tmp_path / "a" / config.name, "--work-dir", tmp_path / "b"))
    assert_same_weights(tmp_path / "a", tmp_path / "b")


@pytest.mark.parametrize("name", ["dbam", "csam", "dinov2"])
def test_export_serves_a_support_that_it_has_not_seen(name, request, stage_1, tmp_path):
    config, options, checkpoint = f"{name}_shapes", {}, None
    if name == "dinov2":
        config = "dinov2-s_pascal-5i"
        options = {"model.backbone.pretrained": False, "model.backbone.depth": 1}
        options["model.backbone.img_size"] = options["test_dataloader.dataset.pipeline.0.size"] = 98
    elif name == "dbam":
        checkpoint = train(config, tmp_path, base_checkpoint=stage_1, num_shots=2)
    else:
        checkpoint = request.getfixturevalue(name)
    torch.manual_seed(0)
    assert command("export", config, *filter(None, [checkpoint]), "--out", tmp_path, **options) == 0

    torch.manual_seed(0)
    model = model_of(config, options)
    load_for_inference(model, load_config(config, options), checkpoint)
    model.requires_grad_(False)
    reader = ShapeScenes(size={"dbam": 97, "csam": 28, "dinov2": 98}[name])
    images, labels = map(np.stack, zip(*map(reader.read, ["val-0", "val-1", "val-2"]), strict=True))
    annotations = torch.arange(2) if name == "csam" else torch.from_numpy(labels[1:] > 0).byte()
    support = model.eval().encode_support(model.prepare(images[1:]), annotations)
    values = {"images": images[:1]} | {f"support.{k}": v.numpy() for k, v in support.items()}
    for file in ("encode_query.onnx", "match.onnx"):
        session = onnxruntime.InferenceSession(tmp_path / file)
        outputs = session.run(None, {node.name: values[node.name] for node in session.get_inputs()})
        values.update(zip((node.name for node in session.get_outputs()), outputs, strict=True))
    expected = model.match(support, model.encode_query(model.prepare(images[:1])))
    np.testing.assert_allclose(values["logits"], expected, atol=1e-3 * expected.abs().max())
