"""Whatever would give a wrong number stops with one last line, and writes no result."""

import pickle
import resource
import signal
from pathlib import Path

import pytest
import timm
import torch
from support import DATA, assert_same_weights, command, last_error, score, train

from mmfewshot_ext.engine.checkpoints.checkpoint import latest_checkpoint, read_checkpoint
from mmfewshot_ext.models.heads import RelationHead

BAM = {"model.ensemble.attention": None, "model.loss_pfom": None}


@pytest.fixture
def refused(tmp_path, capsys):
    def run(tool, *arguments, **options):
        folder = tmp_path / "refused"
        out = ["--out", folder / "metrics.json"] if tool == "test" else []
        assert command(tool, *arguments, "--work-dir", folder, *out, **options) == 1
        assert not [
            *folder.rglob("metrics.json"),
            *folder.rglob("results.json"),
            *folder.rglob("*.pth"),
        ]
        return last_error(capsys)

    return run


def test_a_checkpoint_records_its_training(dbam):
    provenance = read_checkpoint(dbam).provenance
    assert (provenance.dataset, provenance.fold, provenance.num_shots) == ("shapes", 0, 1)
    assert provenance.classes[:4] == ["polygon4", "polygon5", "polygon6", "star3"]


def test_another_fold(dbam, stage_1, refused):
    for line, checkpoint in (
        (refused("test", "dbam_shapes", dbam, fold=1), dbam),
        (refused("test", "pspnet_shapes", stage_1, fold=1), stage_1),
        (refused("train", "dbam_shapes", fold=1, base_checkpoint=stage_1), stage_1),
        (refused("train", "dbam_shapes", "--resume", dbam, fold=1), dbam),
    ):
        assert f"{checkpoint} is for shapes fold 0, but the config is for shapes fold 1" in line
        assert "trained on the novel classes polygon4" in line


def test_classes_that_were_trained_on(csam, refused):
    line = refused("test", "csam_shapes", csam, test_dataloader__dataset__split="train")
    assert f"{csam} was trained on the test classes" in line


def test_missing_checkpoints(refused, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "nowhere.pth does not exist" in refused("test", "dbam_shapes", "nowhere.pth")
    assert "nowhere.pth does not exist" in refused(
        "train", "dbam_shapes", base_checkpoint="nowhere.pth"
    )
    assert "give a checkpoint" in refused("test", "dbam_shapes")
    assert "work_dirs/pspnet_shapes_fold2 holds none" in refused("train", "dbam_shapes", fold=2)


def test_weights_that_fit_in_part(stage_1, dbam, refused, tmp_path):
    bam = train("dbam_shapes", tmp_path / "bam", base_checkpoint=stage_1, **BAM)
    assert f"{bam} does not fit this config's model: it lacks ensemble.attention" in refused(
        "test", "dbam_shapes", bam
    )
    assert "has extra ensemble.attention" in refused("test", "dbam_shapes", dbam, **BAM)
    assert "lacks base_learner" in refused("test", "dbam_shapes", stage_1)
    assert "must be from stage 1" in refused("train", "dbam_shapes", base_checkpoint=dbam)
    narrow = {"model.base_learner.channels": 8, "base_checkpoint": stage_1}
    assert "another shape" in refused("train", "dbam_shapes", **narrow)

    started = train(
        "dbam_shapes", tmp_path / "dbam", steps=1, load_from=bam, optim_wrapper__optimizer__lr=0
    )
    before, after = (read_checkpoint(path).state_dict for path in (bam, started))
    torch.testing.assert_close({key: after[key] for key in before}, before)


def test_one_checkpoint_reads_any_number_of_shots(stage_1, tmp_path):
    checkpoint = train("dbam_shapes", tmp_path, base_checkpoint=stage_1, num_shots=3)
    for shots in (1, 3, 6):
        results = score("dbam_shapes", checkpoint, tmp_path, num_shots=shots, num_episodes=2)
        assert (results["num_shots"], results["trained_shots"]) == (shots, 3)


class Payload:
    def __init__(self, marker):
        self.marker = marker

    def __reduce__(self):
        return Path.touch, (self.marker,)


@pytest.mark.parametrize(
    "kind", ["truncated", "empty", "text", "pickle", "code", "foreign", "newer"]
)
def test_files_that_are_not_checkpoints(kind, csam, refused, tmp_path):
    path, marker = tmp_path / "file.pth", tmp_path / "marker"
    contents = torch.load(csam)
    contents["meta"]["format_version"] += 1
    raw = {"truncated": csam.read_bytes()[:9000], "empty": b"", "text": b"hello"}
    raw["pickle"] = pickle.dumps(Payload(marker))
    saved = {
        "code": {"meta": Payload(marker)},
        "foreign": contents["state_dict"],
        "newer": contents,
    }
    path.write_bytes(raw[kind]) if kind in raw else torch.save(saved[kind], path)
    assert refused("test", "csam_shapes", path).startswith(f"error: {path} ")
    assert not marker.exists()


def test_a_version_1_checkpoint_resumes_and_tests(tmp_path):
    stored, config = DATA / "formats" / "checkpoint_v1.pth", DATA / "formats" / "tiny_csam.py"
    assert score(config, stored, tmp_path)["accuracy"] == 100
    assert train(config, tmp_path, "--resume", stored, steps=102).name == "iter_102.pth"


def test_a_missing_dataset_shows_the_layout(tmp_path, capsys):
    options = dict(data_root=tmp_path / "voc", model__backbone__pretrained=False)
    assert command("train", "pspnet_r18_pascal-5i-quick", "--work-dir", tmp_path, **options) == 1
    *layout, last = capsys.readouterr().err.strip().splitlines()
    assert "    JPEGImages/" in layout
    assert f"{tmp_path / 'voc'} does not exist" in last


def test_a_rare_class(dbam, refused, tmp_path):
    options = {"reader.num_images": 8, "num_shots": 2, "num_episodes": 5}
    line = refused("test", "dbam_shapes", dbam, skip_rare_classes=False, **options)
    skipped = score("dbam_shapes", dbam, tmp_path, **options)["skipped_classes"].split(", ")
    assert f"needs 3 of a class, but {skipped[0]} has " in line


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_shot": 5}, "Did you mean num_shots?"),
        ({"dataroot": "x"}, "Did you mean data_root?"),
        ({"num_shots": 0}, "num_shots must be a whole number from 1, not 0"),
        ({"fold": 4}, "fold must be 0, 1, 2 or 3, not 4"),
        ({"skip_rare_classes": "no"}, "must be True or False"),
        ({"_crop.size": 50}, "only a variable"),
        ({"max_iters": 3}, "Did you mean train_cfg.max_iters?"),
        ({"model.treshold": 0.5}, "unexpected keyword argument 'treshold'"),
        ({"cache_gb": "1GB"}, "cache_gb must be a number"),
    ],
)
def test_bad_settings(options, message, refused):
    assert message in refused("train", "dbam_shapes", **options)


def test_a_non_finite_loss_keeps_the_last_good_checkpoint(tmp_path, capsys, monkeypatch):
    factors, loss = iter([1] * 4 + [float("nan")]), RelationHead.loss
    monkeypatch.setattr(RelationHead, "loss", lambda *arguments: loss(*arguments) * next(factors))
    assert (
        command(
            "train", "csam_shapes", "--work-dir", tmp_path, default_hooks__checkpoint__interval=3
        )
        == 1
    )
    line = last_error(capsys)
    assert "The loss is nan at step 5" in line
    assert line.endswith(str(tmp_path / "iter_3.pth"))
    assert read_checkpoint(tmp_path).contents["meta"]["iter"] == 3


def test_a_failed_write_leaves_the_last_checkpoint_whole(tmp_path, capsys):
    options = dict(default_hooks__checkpoint__max_keep_ckpts=1)
    checkpoint = train("csam_shapes", tmp_path, steps=2, **options)
    kept = tmp_path / "kept.bin"
    kept.write_bytes(checkpoint.read_bytes())
    limits, handler = (
        resource.getrlimit(resource.RLIMIT_FSIZE),
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN),
    )
    resource.setrlimit(resource.RLIMIT_FSIZE, (kept.stat().st_size // 2, limits[1]))
    try:
        status = command(
            "train",
            "csam_shapes",
            "--work-dir",
            tmp_path,
            "--resume",
            train_cfg__max_iters=4,
            **options,
        )
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits), signal.signal(signal.SIGXFSZ, handler)
    assert status == 1
    assert f"Cannot write the checkpoint {tmp_path / 'iter_4.pth'}" in last_error(capsys)
    assert latest_checkpoint(tmp_path) == checkpoint
    assert_same_weights(checkpoint, kept)
    assert not list(tmp_path.glob(".*"))


def test_without_a_network_a_download_says_what_to_get(refused, monkeypatch):
    create = timm.create_model

    def offline(*arguments, pretrained=False, **options):
        if pretrained:
            raise ConnectionError
        return create(*arguments, **options)

    monkeypatch.setattr(timm, "create_model", offline)
    line = refused("train", "pspnet_shapes", model__backbone__pretrained=True)
    assert "https://huggingface.co/timm/resnet10t/resolve/main/model.safetensors" in line
    assert "model.backbone.pretrained=FILE" in line


def test_options_that_change_what_the_weights_mean(dbam, csam, stage_1, refused):
    stride = {"model.backbone.output_stride": 16}
    for line in (
        refused("test", "dbam_shapes", dbam, **stride),
        refused("train", "dbam_shapes", base_checkpoint=stage_1, **stride),
    ):
        assert "trained with model.backbone.output_stride=8, but this config has 16" in line
    assert "sum_shots=False" in refused("test", "csam_shapes", csam, model__sum_shots=True)
    other_mean = {"model.data_preprocessor.mean": "0,0,0"}
    assert "data_preprocessor.mean" in refused("test", "csam_shapes", csam, **other_mean)


def test_results_state_the_rules_that_training_used(stage_1, tmp_path):
    rules = dict(drop_novel_images=False, min_pixels=1)
    checkpoint = train("dbam_shapes", tmp_path, base_checkpoint=stage_1, **rules)
    results = score("dbam_shapes", checkpoint, tmp_path, num_episodes=2)
    expected = dict(drop_novel_images=False, trained_min_pixels=1, min_pixels=100, trained_steps=4)
    assert {key: results[key] for key in expected} == expected
    assert results["base_checkpoint"] == str(stage_1)


def test_a_work_folder_loses_nothing(tmp_path, capsys):
    first = train("pspnet_shapes", tmp_path, steps=2)
    weights, config = first.read_bytes(), (tmp_path / "pspnet_shapes.py").read_text()
    for arguments, options, message in (
        (
            ["train", "dbam_shapes"],
            dict(base_checkpoint=tmp_path),
            "holds a run of shapes fold 0, stage 1",
        ),
        (["train", "pspnet_shapes"], dict(reader__fold=1), "this is shapes fold 1"),
        (["test", "pspnet_shapes", tmp_path, "--out", first], {}, "would overwrite an input"),
    ):
        assert command(*arguments, "--work-dir", tmp_path, **options) == 1
        assert message in last_error(capsys)
    assert (tmp_path / "pspnet_shapes.py").read_text() == config
    train("pspnet_shapes", tmp_path, steps=1)
    assert [path.name for path in tmp_path.glob("*.pth")] == ["iter_1.pth"]
    assert read_checkpoint(*tmp_path.glob("earlier_*")).path.read_bytes() == weights
