"""OpenMMLab's own tools and functions, on our configs."""

import importlib
import json
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from mmengine.runner import Runner
from PIL import Image
from support import ROOT, assert_same_weights, score, train

from mmfewshot_ext.datasets.readers import ShapeScenes
from mmfewshot_ext.engine.config.catalog import load_config
from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.models.layers.resize import resize


@pytest.fixture
def stock_test(tmp_path, monkeypatch):
    """Runs a toolbox's `tools/test.py`, and returns the scores that it logged."""

    def run(package, name, checkpoint, *options, flags=()):
        tool = Path(importlib.import_module(package).__file__).parent / ".mim/tools/test.py"
        config, work = ROOT / f"configs/quickstart/{name}_shapes.py", tmp_path / "stock"
        line = [tool, config, checkpoint, "--work-dir", work, *flags, "--cfg-options", *options]
        line.append(f"experiment_name={tmp_path.name}")  # or runs of one second share a visualizer
        monkeypatch.setattr(sys, "argv", list(map(str, line)))
        runpy.run_path(str(tool), run_name="__main__")
        return json.loads(sorted(work.glob("*/2*.json"))[-1].read_text())

    return run


@pytest.mark.parametrize("package", ["mmseg", "mmpretrain"])
@pytest.mark.parametrize(
    ("name", "fixture", "key", "options"),
    [
        ("dbam", "dbam", "mIoU", dict(num_episodes=10, num_shots=2)),
        ("pspnet", "stage_1", "mIoU", {"reader.num_images": 10}),
        ("csam", "csam", "accuracy", dict(num_episodes=10, transductive=True)),
    ],
)
def test_a_stock_test_gives_our_score(
    package, name, fixture, key, options, stock_test, request, tmp_path
):
    checkpoint, pictures = request.getfixturevalue(fixture), tmp_path / "pictures"
    ours = score(f"{name}_shapes", checkpoint, tmp_path, **options)
    pairs = [f"{key}={value}" for key, value in options.items()]
    theirs = stock_test(package, name, checkpoint, *pairs, flags=["--show-dir", pictures])
    assert theirs[key] == pytest.approx(ours[key])
    assert len(list(pictures.rglob("*.png"))) == 10


@pytest.mark.parametrize("package", ["mmseg", "mmpretrain"])
def test_a_stock_test_still_refuses(package, dbam, stage_1, stock_test):
    for name, checkpoint, option, message in (
        ("dbam", dbam, "fold=1", "trained on the novel classes"),
        ("pspnet", stage_1, "fold=1", "trained on the novel classes"),
        ("dbam", stage_1, "fold=0", "does not fit this config's model"),
        ("dbam", dbam, "num_shot=2", "Did you mean num_shots"),
    ):
        with pytest.raises(FewShotError, match=message):
            stock_test(package, name, checkpoint, option)


def test_mmengine_s_own_runner_trains_and_resumes_as_ours_does(stage_1, tmp_path):
    options = {"base_checkpoint": str(stage_1), "default_hooks.checkpoint.interval": 2}
    ours = train("dbam_shapes", tmp_path / "ours", **options)
    options |= {"train_cfg.max_iters": 4, "work_dir": str(tmp_path / "stock"), "num_episodes": 3}
    options |= {"resume": True, "load_from": str(tmp_path / "ours/iter_2.pth")}
    runner = Runner.from_cfg(load_config("dbam_shapes", options))
    runner.train()
    assert_same_weights(ours, tmp_path / "stock")
    assert runner.test()["mIoU"] == score("dbam_shapes", ours, tmp_path, num_episodes=3)["mIoU"]


def test_stage_1_works_with_mmseg_s_inference_functions(stage_1, tmp_path):
    from mmseg.apis import inference_model, init_model

    reader = ShapeScenes()
    image = reader.image("train-0")[:80]  # so that it is padded
    padded = torch.from_numpy(np.pad(image, ((0, 17), (0, 0), (0, 0)))).permute(2, 0, 1)
    Image.fromarray(image[..., ::-1]).save(tmp_path / "a.png")
    for config in (
        ROOT / "configs/quickstart/pspnet_shapes.py",
        stage_1.with_name("pspnet_shapes.py"),
    ):
        model = init_model(config, str(stage_1), device="cpu")
        assert model.dataset_meta["classes"] == ["background", *reader.names(reader.base_ids)]
        logits = model(model.data_preprocessor({"inputs": [padded]})["inputs"], mode="tensor")
        expected = resize(logits, (97, 97))[0, :, :80].argmax(0)
        assert len(expected.unique()) > 2
        for given in (str(tmp_path / "a.png"), image):
            assert torch.equal(inference_model(model, given).pred_sem_seg.data[0], expected)
