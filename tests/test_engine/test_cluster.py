"""A first run on a cluster: several processes, Slurm's ports, and a GPU that cannot be used."""

import json
import os

import pytest
import torch
from support import (
    ROOT,
    assert_same_weights,
    command,
    dataset_of,
    finish,
    last_error,
    logged,
    model_of,
    score,
    script,
    without_masks,
    write_config,
)

from mmfewshot_ext.apis import FewShotSegInferencer
from mmfewshot_ext.datasets.readers import ShapeScenes
from mmfewshot_ext.engine.process import choose_slurm_port


def test_gradients_with_sync_bn_equal_one_process_s():
    output = finish(script(str(ROOT / "tests/sync_bn_gradients.py"), 3, 5, 8))
    errors = json.loads(output.splitlines()[-1])
    print(errors)
    assert list(errors) == ["3", "5", "8"] and max(errors.values()) < 1e-6


def test_two_processes_resume_exactly_across_the_freeze_and_validate_the_checkpoint(tmp_path):
    lines = (
        "train_cfg = dict(max_iters=8)\ncustom_hooks = [dict(type='FreezeNormHook', begin=0.5)]",
        "default_hooks = dict(checkpoint=dict(interval=3))\nnum_episodes = 6",
        "val_dataloader = _base_.test_dataloader\nval_cfg = dict()",
        "val_evaluator = dict(type='EpisodeAccuracy')\ntrain_cfg.update(val_interval=3)",
    )
    config, first = write_config(tmp_path, "csam_shapes", *lines), tmp_path / "unbroken"
    finish(script("dist_train.sh", config, 2, "--work-dir", first))
    resume = "--resume", first / "iter_3.pth"
    finish(script("dist_train.sh", config, 2, "--work-dir", tmp_path / "resumed", *resume))
    assert_same_weights(first, tmp_path / "resumed")
    for step in (3, 8):
        tested = score(config, first / f"iter_{step}.pth", tmp_path)["accuracy"]
        assert logged(first, "accuracy")[step] == pytest.approx(tested)


def test_stage_1_scores_on_several_processes_without_a_shared_folder(
    stage_1, tmp_path, monkeypatch
):
    (tmp_path / ".dist_test").touch()  # where mmengine would gather the results
    monkeypatch.chdir(tmp_path)
    few = {"reader.num_images": 5}
    finish(script("dist_test.sh", "pspnet_shapes", stage_1, 2, "--out", "two.json", **few))
    assert json.loads((tmp_path / "two.json").read_text()) == score(
        "pspnet_shapes", stage_1, tmp_path, **few
    )


def test_slurm_jobs_and_steps_on_one_node_take_different_ports(monkeypatch):
    ports = set()
    for job in range(123456, 123556):
        for step in range(3):
            env = dict(SLURM_JOB_ID=str(job), SLURM_STEP_ID=str(step))
            monkeypatch.setattr(os, "environ", env)
            choose_slurm_port()
            ports.add(int(env["MASTER_PORT"]))
    assert len(ports) == 300 and min(ports) > 1024 and max(ports) < 32768


@pytest.mark.skipif(torch.cuda.is_available(), reason="this GPU can be used")
@pytest.mark.parametrize(("driver", "wheel"), [("550.54.15", "cu126"), ("470.1", "cu118")])
def test_a_gpu_that_torch_cannot_use_stops_the_run(driver, wheel, tmp_path, monkeypatch, capsys):
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho {driver}\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    line = "train", "csam_shapes", "--work-dir", tmp_path
    assert command(*line, train_cfg__max_iters=1) == 1
    assert f"Install the {wheel} wheels" in last_error(capsys)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert command(*line, train_cfg__max_iters=1) == 0


def test_csam_s_loss_traces_as_one_graph():
    model, dataset = model_of("csam_shapes"), dataset_of("csam_shapes", "train")
    batch = model.data_preprocessor(dataset.collate([dataset[0, 0], dataset[0, 1]]))
    traced = torch.compile(model, fullgraph=True, backend="eager")(**batch, mode="loss")
    torch.testing.assert_close(traced, model(**batch, mode="loss"))


def test_an_inferencer_can_be_built_and_used_in_inference_mode(dbam):
    image, labels = ShapeScenes().read("val-0")

    def segment():
        inferencer = FewShotSegInferencer("dbam_shapes", dbam)
        support = inferencer.encode_support([image], [labels == labels.max()])
        return inferencer(image, without_masks(support))["predictions"][0]

    with torch.inference_mode():
        inside = segment()
    assert inside.any() and (inside == segment()).all()
