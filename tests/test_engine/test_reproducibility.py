"""Batch size, workers, the cache, processes and interruptions leave results as they are."""

import json
import shutil
import signal
import time

import psutil
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import ROOT, assert_same_weights, finish, score, script, train, warm_python
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from mmfewshot_ext.datasets import EpisodeDataset
from mmfewshot_ext.engine.checkpoints.checkpoint import latest_checkpoint, read_checkpoint
from mmfewshot_ext.engine.loops.cache import PlannedCache
from mmfewshot_ext.engine.loops.train_loop import StepBatches
from mmfewshot_ext.models.segmentors import BaseAndMetaSegmentor

both_tasks = pytest.mark.parametrize("name", ["dbam", "csam"])


@pytest.fixture
def options(stage_1):
    """For training any quickstart config, with dropout on."""

    def of(name):
        dropout = {"model.meta_decoder.feature_dropout": 0.3, "base_checkpoint": stage_1}
        return dropout if name == "dbam" else {}

    return of


@both_tasks
def test_scores_do_not_depend_on_how_they_are_computed(name, request, tmp_path, port):
    config, checkpoint = f"{name}_shapes", request.getfixturevalue(name)
    protocol = dict(num_episodes=15, num_seeds=3, num_shots=2)
    protocol |= {"num_queries": 3} if name == "csam" else {}
    saved = tmp_path / "episodes.json"
    expected = score(config, checkpoint, tmp_path, save_episodes=saved, **protocol)
    assert expected.get("mIoU", expected.get("accuracy")) > 10
    for change in (
        dict(test_dataloader__batch_size=4, test_dataloader__num_workers=2),
        dict(cache_gb=0),
        dict(cache_gb=1e-4),
    ):
        assert score(config, checkpoint, tmp_path, **protocol, **change) == expected
    stored = score(config, checkpoint, tmp_path, episode_file=saved)
    assert stored == dict(expected, episode_file=str(saved))

    flags = "--work-dir", tmp_path, "--out", tmp_path / "two.json"
    finish(script("dist_test.sh", config, checkpoint, 2, *flags, env={"PORT": port}, **protocol))
    assert json.loads((tmp_path / "two.json").read_text()) == expected


def test_each_image_is_encoded_once_in_each_role_and_class(dbam, tmp_path, monkeypatch):
    calls, encode = [], BaseAndMetaSegmentor.encode_loaded

    def counting(self, loaded, as_support):
        calls.extend([as_support] * len(loaded))
        return encode(self, loaded, as_support)

    monkeypatch.setattr(BaseAndMetaSegmentor, "encode_loaded", counting)
    score("dbam_shapes", dbam, tmp_path, reader__num_images=15, num_shots=2, num_episodes=150)
    assert 20 < calls.count(True) <= 30  # 15 images of two novel classes each
    assert 20 < calls.count(False) <= 30


@given(st.lists(st.sets(st.integers(0, 9), max_size=4), max_size=30), st.integers(0, 60))
def test_the_cache_keeps_its_bound(plan, max_bytes):
    cache, misses = PlannedCache(plan, max_bytes), 0
    for keys in plan:
        found = {key: cache.take(key) for key in keys}
        for key, hit in found.items():
            assert hit in (None, (str(key), key + 1))
            misses += hit is None
            cache.put(key, str(key), key + 1)
        assert cache.bytes <= max_bytes
    assert cache.bytes == 0
    if max_bytes >= 55:
        assert misses == len(set().union(*plan))


def test_validation_sees_the_weights_of_its_moment(dbam, tmp_path):
    validated = tmp_path / "validated.py"
    validated.write_text(
        f"_base_ = '{ROOT}/configs/quickstart/dbam_shapes.py'\n"
        "val_dataloader = dict(_base_.test_dataloader, _delete_=True)\n"
        "val_cfg = dict(_delete_=True, type='EpisodeValLoop')\n"
        "val_evaluator = dict(_delete_=True, type='EpisodeIoU')\n"
        "visualizer = dict(vis_backends=[dict(type='LocalVisBackend'), "
        "dict(type='TensorboardVisBackend')])\n"
    )
    options = dict(load_from=dbam, num_episodes=12)
    best = {"default_hooks.checkpoint.save_best": "mIoU", "train_cfg.val_interval": 3}
    best["default_hooks.logger.interval"] = 3
    checkpoint = train(validated, tmp_path / "a", steps=9, **best, **options)
    assert read_checkpoint(*(tmp_path / "a").glob("best_mIoU_*.pth")).provenance.fold == 0
    assert_same_weights(checkpoint, train("dbam_shapes", tmp_path / "b", steps=9, **options))

    (folder,) = (tmp_path / "a").glob("*/vis_data")
    events = EventAccumulator(str(folder)).Reload()
    assert [event.step for event in events.Scalars("mIoU")] == [3, 6, 9]
    final = score(validated, checkpoint, tmp_path, **options)["mIoU"]
    assert events.Scalars("mIoU")[-1].value == pytest.approx(final)
    assert len({event.value for event in events.Scalars("mIoU")}) == 3
    assert {"loss_pfom", "g1", "c0"} <= set(events.Tags()["scalars"])
    assert "val_0" in events.Tags()["images"]


@pytest.mark.parametrize("name", ["pspnet", "dbam", "csam"])
def test_resuming_gives_the_unbroken_run(name, options, tmp_path, monkeypatch):
    config = f"{name}_shapes"
    common = dict(options(name), steps=12, default_hooks__checkpoint__interval=6)
    unbroken = train(config, tmp_path / "a", "--resume", **common)  # nothing there: starts afresh
    torch.load(unbroken, weights_only=True)
    halfway = tmp_path / "a" / "iter_6.pth"
    resumed = train(
        config, tmp_path / "b", "--resume", halfway, train_dataloader__num_workers=2, **common
    )
    assert_same_weights(unbroken, resumed)
    if name != "pspnet":
        indices, load = [], EpisodeDataset.__getitem__
        monkeypatch.setattr(
            EpisodeDataset,
            "__getitem__",
            lambda self, key: indices.append(key[1]) or load(self, key),
        )
        train(config, tmp_path / "c", "--resume", halfway, **common)
        assert indices == list(range(len(indices), 2 * len(indices)))  # no past batch is loaded


@given(st.integers(1, 16), st.integers(1, 8))
def test_a_batch_is_the_same_on_any_number_of_processes(batch_size, world_size):
    keys = []
    for rank in range(world_size):
        batches = StepBatches(100, batch_size, rank, world_size)
        batches.steps = range(3, 4)
        keys += [] if batches.idle else next(iter(batches))
    assert sorted(keys) == [(0, 3 * batch_size + place) for place in range(batch_size)]


@pytest.mark.parametrize("batch_size", [1, 3])
def test_two_processes_train_as_one_does(batch_size, tmp_path, port):
    # With BatchNorm's statistics fixed, nothing depends on how a batch is divided.
    config = tmp_path / "sgd.py"
    config.write_text(
        f"_base_ = '{ROOT}/configs/quickstart/csam_shapes.py'\n"
        "optim_wrapper = dict(optimizer=dict(_delete_=True, type='SGD', lr=1.0))\n"
        "custom_hooks = [dict(type='FreezeNormHook', begin=0)]\n"
        f"train_dataloader = dict(batch_size={batch_size})\n"
        "train_cfg = dict(max_iters=4)\n"
    )
    line = "dist_train.sh", config, 2, "--work-dir", tmp_path / "two"
    finish(script(*line, env={"PORT": port}, cold=batch_size == 3))
    assert_same_weights(tmp_path / "two", train(config, tmp_path / "one"), rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("name", ["pspnet", "dbam"])
def test_two_nodes_train_together(name, options, tmp_path, port):
    def node(rank):
        env = {"NNODES": "2", "NODE_RANK": str(rank), "PORT": port}
        steps = {"train_cfg.max_iters": 4, **options(name)}
        return script(
            "dist_train.sh", f"{name}_shapes", 1, "--work-dir", tmp_path, env=env, **steps
        )

    first, _ = map(finish, [node(0), node(1)])
    assert "GPU number: 2" in first
    assert read_checkpoint(tmp_path).contents["meta"]["iter"] == 4


def wait_for_checkpoint(process, folder):
    deadline = time.monotonic() + 300
    while not latest_checkpoint(folder):
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.05)


def test_the_job_ends_when_one_process_dies(tmp_path, port):
    endless = {"train_cfg.max_iters": 10**5, "default_hooks.checkpoint.interval": 5}
    env = {"PORT": port, "PYTHON_EXEC": warm_python()}  # torchrun is cold, and its workers warm
    line = "dist_train.sh", "csam_shapes", 2, "--work-dir", tmp_path
    job = script(*line, env=env, cold=True, **endless)
    try:
        wait_for_checkpoint(job, tmp_path)
        psutil.Process(job.pid).children()[-1].kill()
        job.communicate(timeout=120)
    finally:
        job.terminate()
    assert job.returncode not in (0, None)


def test_a_killed_run_resumes_from_a_moved_folder(tmp_path):
    options = {"default_hooks.checkpoint.interval": 1, "default_hooks.checkpoint.max_keep_ckpts": 1}
    steps = {"train_cfg.max_iters": 40}
    job = script("train.py", "csam_shapes", "--work-dir", tmp_path / "a", **options, **steps)
    wait_for_checkpoint(job, tmp_path / "a")
    job.send_signal(signal.SIGKILL)
    job.communicate()
    shutil.move(tmp_path / "a", tmp_path / "b")
    finish(script("train.py", "csam_shapes", "--work-dir", tmp_path / "b", "--resume", **steps))
    assert_same_weights(tmp_path / "b", train("csam_shapes", tmp_path / "c", "--resume", steps=40))


@pytest.mark.parametrize("name", ["pspnet", "dbam", "csam"])
def test_mixed_precision(name, options, tmp_path):
    flags = ["--amp"]
    checkpoint = train(f"{name}_shapes", tmp_path, *flags, steps=2, **options(name))
    few = {"reader.num_images": 4} if name == "pspnet" else {"num_episodes": 3}
    results = score(f"{name}_shapes", checkpoint, tmp_path, *flags, **few)
    assert 0 <= results.get("mIoU", results.get("accuracy")) <= 100
    assert results.get("amp", True)


def test_resuming_follows_a_changed_schedule(tmp_path):
    train("pspnet_shapes", tmp_path, steps=2)
    longer = dict(optim_wrapper__optimizer__lr=0.5, default_hooks__checkpoint__interval=4)
    train("pspnet_shapes", tmp_path, "--resume", steps=9, **longer)
    groups = read_checkpoint(tmp_path / "iter_4.pth").contents["optimizer"]["param_groups"]
    assert groups[0]["lr"] == pytest.approx(0.5 * (1 - 4 / 8) ** 0.9)
