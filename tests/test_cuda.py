"""The CUDA path. `test_pretend_gpu.py` runs these tests where there is no GPU."""

import shutil
import sys

import numpy as np
import pytest
import torch
from support import (
    DATA,
    assert_same_weights,
    command,
    last_error,
    logged,
    score,
    train,
    write_tiny_dinov2_dbam,
)

from mmfewshot_ext.apis import FewShotClsInferencer, FewShotSegInferencer
from mmfewshot_ext.datasets.readers import ShapeIcons, ShapeScenes
from mmfewshot_ext.engine.checkpoints.checkpoint import read_checkpoint
from mmfewshot_ext.engine.loops.train_loop import FewShotTrainLoop
from mmfewshot_ext.models.heads import RelationHead

pytestmark = pytest.mark.cuda
pretend = sys.modules.get("pretend_gpu")
only_pretend = pytest.mark.skipif(not pretend, reason="needs the pretend device")
STORED = DATA / "formats"
CSAM = STORED / "tiny_csam.py"
OPTIONS = {
    "tiny_pspnet.py": {"reader.num_images": 8},
    "tiny_dbam.py": dict(base_checkpoint=STORED / "v1/tiny_pspnet.pth", num_episodes=3),
    CSAM: dict(num_episodes=3),
}
TINY_VIT = {"model.backbone.pretrained": False, "model.backbone.depth": 1}


@pytest.fixture(autouse=True)
def tiny_configs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    for path in STORED.glob("v1/*.py.txt"):
        shutil.copy(path, path.stem)


def test_the_device_catches_a_planted_mix(capsys, monkeypatch):
    loss = RelationHead.loss
    monkeypatch.setattr(RelationHead, "loss", lambda *given: loss(*given)[None] * torch.ones(2))
    assert command("train", CSAM) == 1
    assert "device" in last_error(capsys)


@pytest.mark.parametrize("amp", [False, True])
@pytest.mark.parametrize("config", OPTIONS, ids=["pspnet", "dbam", "csam"])
def test_training_resuming_and_testing(config, amp, tmp_path):
    flags, options = ["--amp"] * amp, dict(OPTIONS[config], default_hooks__checkpoint__interval=2)
    unbroken = train(config, tmp_path / "a", *flags, steps=3, **options)
    halfway = "--resume", tmp_path / "a/iter_2.pth"
    resumed = train(config, tmp_path / "b", *flags, *halfway, steps=3, **options)
    # A real GPU adds some gradients up in no fixed order.
    assert_same_weights(unbroken, resumed, **({} if pretend else dict(rtol=0, atol=0.02)))
    results = score(config, resumed, tmp_path, *flags, **options)
    assert 0 <= results.get("mIoU", results.get("accuracy")) <= 100


@pytest.mark.parametrize("amp", [False, True])
def test_dbam_on_dinov2_trains_on_kept_maps(amp, tmp_path):
    config, flags = write_tiny_dinov2_dbam(tmp_path), ["--amp"] * amp
    first = train(config, tmp_path / "first", "--stage-1", *flags, steps=2)
    second = train(config, tmp_path / "second", *flags, steps=2, base_checkpoint=first)
    assert read_checkpoint(second).state_dict["prior.whitening.scatter"].trace() > 0
    assert 0 <= score(config, second, tmp_path, *flags)["mIoU"] <= 100


def test_scores_equal_the_cpu_s(tmp_path):
    dbam = score("tiny_dbam.py", STORED / "v1/tiny_dbam.pth", tmp_path)
    assert dbam["mIoU"] == pytest.approx(49.56, abs=0.1)
    assert score(CSAM, STORED / "checkpoint_v1.pth", tmp_path, num_episodes=3)["accuracy"] == 100


@only_pretend
@pytest.mark.parametrize("amp", [False, True])
@pytest.mark.parametrize("config", list(OPTIONS)[1:], ids=["dbam", "csam"])
def test_a_step_waits_for_the_device_only_to_log(config, amp, tmp_path, monkeypatch):
    waits, step = [], FewShotTrainLoop.run_iter

    def counting(loop, batch):
        pretend.waits.clear()
        step(loop, batch)
        waits.append(dict(pretend.waits))

    monkeypatch.setattr(FewShotTrainLoop, "run_iter", counting)
    options = dict(OPTIONS[config], default_hooks__logger__interval=4, log_level="INFO")
    train(config, tmp_path, *["--amp"] * amp, steps=6, **options)
    for between_logs in (waits[1], waits[2], waits[4]):
        assert [place.partition(":")[0] for place in between_logs] == ["amp/grad_scaler.py"] * amp
        assert sum(between_logs.values()) == amp
    assert any(place.startswith("hooks/loss_hook.py") for place in waits[3])
    assert list(logged(tmp_path, "loss")) == [4]


def spoil_losses(monkeypatch, factors):
    factors, loss = iter(factors), RelationHead.loss
    monkeypatch.setattr(RelationHead, "loss", lambda *given: loss(*given) * next(factors, 1))


def test_a_non_finite_loss_stops_the_run_before_a_checkpoint_holds_it(
    capsys, monkeypatch, tmp_path
):
    spoil_losses(monkeypatch, [1, 1, 1, 1, float("nan")])
    assert (
        command("train", CSAM, "--work-dir", tmp_path, default_hooks__checkpoint__interval=3) == 1
    )
    assert "The loss is nan at step 5" in last_error(capsys)
    assert [path.name for path in tmp_path.glob("*.pth")] == ["iter_3.pth"]


def test_one_overflow_in_float16_is_skipped_but_not_all(capsys, monkeypatch, tmp_path):
    spoil_losses(monkeypatch, [1, float("inf")])
    assert read_checkpoint(train(CSAM, tmp_path / "once", "--amp")).contents["meta"]["iter"] == 4
    spoil_losses(monkeypatch, [float("inf")] * 30)
    assert command("train", CSAM, "--amp", train_cfg__max_iters=21) == 1
    assert "The loss is inf at step 20" in last_error(capsys)


@pytest.mark.parametrize(
    ("model", "weights", "options"),
    [
        ("tiny_dbam.py", STORED / "v1/tiny_dbam.pth", {}),
        ("dinov2-s_pascal-5i", None, TINY_VIT),
        (None, None, TINY_VIT),
    ],
    ids=["dbam", "matcher", "default"],
)
def test_segmenting_agrees_with_the_cpu(model, weights, options):
    image, labels = ShapeScenes(size=65).read("val-0")
    masks = []
    for device in ("cpu", "cuda"):
        torch.manual_seed(0)
        segment = FewShotSegInferencer(model, weights, device, options)
        support = segment.encode_support([image], [labels == labels.max()])
        support.save(f"{device}.safetensors")
        masks += segment(image[::-1].copy(), f"{device}.safetensors")["predictions"]
    assert masks[0].any() and np.mean(masks[0] == masks[1]) > 0.995


@pytest.mark.parametrize(
    ("model", "weights", "options"),
    [(CSAM, STORED / "checkpoint_v1.pth", {}), (None, None, TINY_VIT)],
    ids=["csam", "default"],
)
def test_classifying_agrees_with_the_cpu(model, weights, options):
    names = ["star3", "star3", "ring4", "ring4"]
    images = [
        ShapeIcons().image(f"{name}-{number}") for number, name in enumerate([*names, "ring4"])
    ]
    scores = []
    for device in ("cpu", "cuda"):
        torch.manual_seed(0)
        classify = FewShotClsInferencer(model, weights, device, options)
        (result,) = classify(images[4], classify.encode_support(images[:4], names))["predictions"]
        scores.append(result["pred_scores"])
    assert scores[1] == pytest.approx(scores[0], abs=2e-3)
