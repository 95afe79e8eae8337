"""What releases 0.1.0 and 0.2.0 stored, in `data/formats/v1` and `v2`, gives the same results."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import DATA, command, score

from mmfewshot_ext.apis import FewShotClsInferencer, FewShotSegInferencer
from mmfewshot_ext.datasets.readers import ShapeIcons
from mmfewshot_ext.engine.checkpoints.checkpoint import read_checkpoint
from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.io.files import read_json

STORED = DATA / "formats" / "v1"
EXPECTED = json.loads((STORED / "expected.json").read_text())


@pytest.fixture(autouse=True)
def dumped_configs(tmp_path, monkeypatch):
    """They hold both lengths, and DBAM's has a stale `num_classes`."""
    monkeypatch.chdir(tmp_path)
    for path in STORED.glob("*.py.txt"):
        shutil.copy(path, path.stem)


@pytest.mark.parametrize(("name", "steps"), [("tiny_pspnet", 120), ("tiny_dbam", 500)])
def test_a_checkpoint_and_its_dumped_config_test_and_resume(name, steps, tmp_path):
    results = score(f"{name}.py", STORED / f"{name}.pth", tmp_path)
    assert results["mIoU"] == pytest.approx(EXPECTED[name]["mIoU"], abs=0.05)
    assert results["trained_data"] == "unverified"

    assert command("train", f"{name}.py", "--resume", STORED / f"{name}.pth") == 0
    resumed = read_checkpoint(f"work_dirs/{name}")
    assert resumed.contents["meta"]["iter"] == steps
    assert resumed.provenance.details["trained_data"] == "unverified"
    for key, norm in EXPECTED[name]["final_weight_norms"].items():
        assert resumed.state_dict[key].norm().item() == pytest.approx(norm, rel=1e-6)


def test_a_version_2_checkpoint_and_its_support(tmp_path):
    folder = STORED.with_name("v2")
    checkpoint, expected = folder / "tiny_dbam.pth", read_json(folder / "expected.json")
    assert read_checkpoint(checkpoint).contents["meta"]["format_version"] == 2
    results = score("tiny_dbam.py", checkpoint, tmp_path)
    assert results["mIoU"] == pytest.approx(expected["tiny_dbam"]["mIoU"], abs=0.05)
    assert results["base_checkpoint"] == "tiny_pspnet.pth" and results["trained_steps"] == 300
    assert command("train", "tiny_dbam.py", "--resume", checkpoint, train_cfg__max_iters=301) == 0

    with pytest.raises(FewShotError, match="name the config that it was trained with"):
        FewShotSegInferencer(weights=checkpoint)
    assert command("publish", checkpoint, "new.pth", "--model", "tiny_dbam.py") == 0
    for model in (("tiny_dbam.py", checkpoint), (None, "new.pth")):
        segment = FewShotSegInferencer(*model)
        outputs = segment(STORED / "dbam_support_query.png", folder / "dbam_support.safetensors")
        confidences = expected["dbam_support"]["confidences"]
        assert outputs["confidences"][0] == pytest.approx(confidences, abs=1e-4)


def test_a_stage_1_checkpoint_starts_stage_2():
    options = dict(base_checkpoint=STORED / "tiny_pspnet.pth", train_cfg__max_iters=1)
    assert command("train", "tiny_dbam.py", **options) == 0
    details = read_checkpoint("work_dirs/tiny_dbam").provenance.details
    assert details["base_checkpoint_state"] == "unverified"


@pytest.mark.parametrize(
    ("name", "model"),
    [("dbam", ("tiny_dbam.py", STORED / "tiny_dbam.pth")), ("matcher", ("dinov2-s_pascal-5i",))],
)
def test_a_segmentor_s_support(name, model):
    segment = FewShotSegInferencer(*model)
    stem = STORED / f"{name}_support"
    outputs = segment(f"{stem}_query.png", support=f"{stem}.safetensors")
    expected = np.asarray(Image.open(f"{stem}_mask.png"))
    assert expected.any() and np.mean(outputs["predictions"][0] != expected) < 5e-4
    confidence = EXPECTED[f"{name}_support"]["confidence"]
    assert outputs["confidences"][0]["shape"] == pytest.approx(confidence, abs=1e-4)


@pytest.mark.parametrize(
    ("name", "model"), [("cosine", "dinov2-s_mini-imagenet"), ("csam", "csam_conv4_omniglot")]
)
def test_a_classifier_s_support(name, model):
    support, expected = STORED / f"{name}_support.safetensors", EXPECTED[f"{name}_support"]
    (result,) = FewShotClsInferencer(model)(ShapeIcons().image("ring4-5"), support)["predictions"]
    assert result["pred_class"] == expected["pred_class"]
    assert result["pred_scores"] == pytest.approx(expected["pred_scores"], abs=1e-4)


@pytest.fixture
def project(tmp_path, monkeypatch):
    """What 0.2.0's defaults made of two folders of queries, with the files' times as recorded."""
    monkeypatch.chdir(shutil.copytree(STORED.with_name("v2") / "project", tmp_path / "project"))
    for line in Path(".mmfewshot_ext.table.csv").read_text().splitlines():
        if entry := json.loads(line).get("entry"):
            time = int(entry[3].split()[1])
            os.utime(entry[2], ns=(time, time))


@pytest.mark.parametrize(
    ("line", "listing"),
    [
        ("segment --support segment.safetensors --out results", "results/objects.csv"),
        (
            "classify --support classify.safetensors --out table.csv --top-k 2 --allow-none",
            "table.csv",
        ),
    ],
)
def test_results_of_0_2_0_go_on_with_their_saved_support(project, capsys, line, listing):
    name, *options = line.split()
    Path("more").rename("later")
    before = Path(listing).read_text().replace("queries/", "renamed/").splitlines()
    Path("queries").rename("renamed")
    shutil.copy("renamed/a.png", "renamed/new.png")
    assert command(name, "renamed", *options) == 0
    said = capsys.readouterr().out
    assert "Kept 2 results" in said and "also count 1 image" in said and "Self-check: " in said
    rows = Path(listing).read_text().splitlines()
    (new,) = (row for row in rows if "new.png" in row)
    old_columns = before[0].count(",") + 1
    assert {",".join(row.split(",")[:old_columns]) for row in rows if row != new} >= set(before)
    assert command(name, "later", *options) == 0 and "Kept 1 results" in capsys.readouterr().out
    assert "more/" not in Path(listing).read_text()
    same_image = next(row for row in before if "a.png" in row).split(",")
    assert new.split(",")[1] == same_image[1]
    assert float(new.split(",")[3 if name == "segment" else 2]) == pytest.approx(
        float(same_image[3 if name == "segment" else 2]), rel=0.01
    )
