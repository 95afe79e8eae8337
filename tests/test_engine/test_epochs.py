"""Epochs and iterations both work as in mmengine, and resuming is exact in both."""

import pytest
from support import assert_same_weights, command, logged, write_config

from mmfewshot_ext.engine.checkpoints.checkpoint import read_checkpoint
from mmfewshot_ext.engine.config.catalog import load_config
from mmfewshot_ext.engine.config.checked_config import checked_config

SHORT = "train_dataloader = dict(num_batch_per_epoch=3)", "custom_hooks = []", "num_episodes = 2"
STEPS = 'param_scheduler = [dict(type="MultiStepLR", by_epoch=True, milestones=[1, 2]{})]'
VALIDATED = (
    "val_dataloader = dict(_base_.test_dataloader)",
    "val_cfg = dict()",
    "val_evaluator = dict(type='EpisodeAccuracy')",
)
BY_EPOCH = (
    "log_processor = dict(by_epoch=True)",
    "default_hooks = dict(logger=dict(interval=1, log_metric_by_epoch=True),"
    " checkpoint=dict(by_epoch=True, interval=1))",
)


def run(folder, *lines, flags=(), **options):
    folder.mkdir(exist_ok=True)
    config = write_config(folder, "csam_shapes", *SHORT, *lines)
    assert command("train", config, "--work-dir", folder / "work", *flags, **options) == 0
    return folder / "work"


@pytest.mark.parametrize(
    ("loop", "converted"),
    [
        ("dict(max_epochs=3)", ""),
        ("dict(max_iters=9)", ", convert_to_iter_based=True"),
        ("dict(by_epoch=True, max_epochs=3)", ""),
        ("dict(_delete_=True, by_epoch=True, max_epochs=3, val_interval=1)", ""),
        ("dict(_delete_=True, type='EpochBasedTrainLoop', max_epochs=3)", ""),
        ("dict(_delete_=True, type='IterBasedTrainLoop', max_iters=9)", ""),
    ],
)
def test_a_schedule_by_epoch_decays_and_saves_each_epoch(loop, converted, tmp_path):
    work = run(tmp_path, f"train_cfg = {loop}", STEPS.format(converted), *BY_EPOCH)
    rates = [2e-3] * 3 + [2e-4] * 3 + [2e-5] * 3
    assert list(logged(work, "lr").values()) == pytest.approx(rates)
    assert list(logged(work, "epoch").values()) == [1, 1, 1, 2, 2, 2, 3, 3, 3]
    assert sorted(path.name for path in work.glob("*.pth")) == [f"epoch_{n}.pth" for n in (1, 2, 3)]


@pytest.mark.parametrize(
    ("loop", "steps"),
    [
        ("by_epoch=True, max_epochs=3", [3, 6, 9]),
        ("by_epoch=True, max_epochs=5, val_interval=2, val_begin=3", [12, 15]),
        ("max_iters=9, val_interval=4", [4, 8, 9]),
        ("max_iters=9, val_interval=4, dynamic_intervals=[(7, 1)]", [4, 6, 7, 8, 9]),
    ],
)
def test_validation_comes_when_mmengine_would_run_it(loop, steps, tmp_path):
    assert (
        list(logged(run(tmp_path, f"train_cfg = dict({loop})", *VALIDATED), "accuracy_ci95"))
        == steps
    )


def test_an_epoch_has_as_many_batches_as_the_images_fill(tmp_path):
    config = write_config(tmp_path, "pspnet_shapes", "train_cfg = dict(max_epochs=2)")
    assert command("train", config, "--work-dir", tmp_path / "work", reader__num_images=20) == 0
    assert read_checkpoint(tmp_path / "work").contents["meta"]["iter"] == 2 * (20 // 8)


@pytest.mark.parametrize(
    ("saving", "starts"),
    [("by_epoch=False", ["iter_3", "iter_4"]), ("by_epoch=True", ["epoch_1"])],
)
def test_resuming_is_exact_inside_an_epoch_and_at_its_end(saving, starts, tmp_path):
    lines = (
        *VALIDATED,
        "train_cfg = dict(by_epoch=True, max_epochs=3)",
        f"default_hooks = dict(checkpoint=dict({saving}, interval=1, max_keep_ckpts=-1))",
        "optim_wrapper = dict(accumulative_counts=2, clip_grad=dict(max_norm=1.0))",
        "custom_hooks = [dict(type='EMAHook', momentum=0.3)]",
        "param_scheduler = [dict(type='LinearLR', by_epoch=False, end=5),"
        " dict(type='ExponentialLR', gamma=0.5),"
        " dict(type='ReduceOnPlateauLR', monitor='accuracy', patience=0, threshold=1000)]",
    )
    unbroken = run(tmp_path / "unbroken", *lines)
    for start in starts:
        resumed = run(tmp_path / start, *lines, flags=["--resume", unbroken / f"{start}.pth"])
        assert_same_weights(unbroken, resumed)


def test_a_longer_schedule_is_joined_at_the_same_epoch(tmp_path):
    run(tmp_path, "train_cfg = dict(max_iters=4)", STEPS.format(""), *BY_EPOCH)
    work = run(
        tmp_path, "train_cfg = dict(max_epochs=3)", STEPS.format(""), *BY_EPOCH, flags=["--resume"]
    )
    assert list(logged(work, "lr").values()) == pytest.approx([2e-3] * 3 + [2e-4] * 3 + [2e-5] * 3)


@pytest.mark.parametrize(
    ("files", "options", "expected"),
    [
        (["train_cfg = dict(max_epochs=2)"], {}, (2, None)),
        (["train_cfg = dict(max_epochs=2)", "train_cfg = dict(max_iters=400)"], {}, (None, 400)),
        (["train_cfg = dict(max_iters=7, max_epochs=2)"], {}, (2, None)),
        (["_loop = {'max_epochs': 2}\ntrain_cfg = _loop"], {}, (2, None)),
        (["_base_.train_cfg.max_epochs = 2"], {}, (2, None)),
        (["train_cfg = dict(max_epochs=2)"], {"train_cfg.max_iters": 400}, (None, 400)),
        ([""], {"train_cfg.max_iters": 5, "train_cfg.max_epochs": 2}, (2, None)),
    ],
)
def test_the_length_that_was_set_later_wins(files, options, expected, tmp_path):
    path = write_config(tmp_path, "csam_shapes", files[0])
    for text in files[1:]:
        path = tmp_path / "child.py"
        path.write_text(f"_base_ = 'config.py'\n{text}\n")
    written, resolved = checked_config(load_config(path, options))
    written.dump(str(tmp_path / "dumped.py"))
    for cfg in (resolved, load_config(tmp_path / "dumped.py")):
        assert (cfg.train_cfg.get("max_epochs"), cfg.train_cfg.get("max_iters")) == expected
