"""A checkpoint is enough to use its model, and the config in it is only data."""

import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from support import command, last_error, train, write_config

from mmfewshot_ext.apis import FewShotClsInferencer, FewShotSegInferencer
from mmfewshot_ext.datasets.readers import ShapeIcons, ShapeScenes
from mmfewshot_ext.engine.checkpoints import carried_config
from mmfewshot_ext.engine.checkpoints.checkpoint import Checkpoint, read_checkpoint
from mmfewshot_ext.engine.config.catalog import (
    load_config,
    reading_each_config_once,
    shipped_configs,
)
from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.registry import MODELS


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)


@pytest.fixture
def classes():
    for name in ("ring4", "star5"):
        Path("classes", name).mkdir(parents=True)
        Image.fromarray(ShapeIcons().image(f"{name}-0")).save(f"classes/{name}/0.png")
    return "classify", "classes/ring4/0.png", "--support", "classes", "--out", "out.csv"


def test_segment_needs_no_model(dbam):
    image, labels = ShapeScenes().read("val-0")
    Image.fromarray(image).save("a.png")
    Image.fromarray((labels == labels.max()).astype(np.uint8)).save("mask.png")
    line = "segment", "a.png", "--weights", dbam, "--no-vis"
    examples = "--support", "a.png", "--masks", "mask.png", "--save-support", "s.safetensors"
    assert command(*line, *examples, "--out", "named", "--model", "dbam_shapes") == 0
    assert command(*line, "--support", "s.safetensors", "--out", "carried") == 0
    masks = [np.asarray(Image.open(f"{folder}/a.png")) for folder in ("named", "carried")]
    assert masks[0].any() and np.array_equal(*masks)


def test_the_options_of_the_training_come_along_and_can_be_changed(classes, capsys):
    options = {"model.head.channels": 8}
    checkpoint = train("csam_shapes", "work", steps=1, **options)
    named = FewShotClsInferencer("csam_shapes", checkpoint, cfg_options=options)
    carried = FewShotClsInferencer(weights="work")
    assert (carried.name, carried.fingerprint) == ("csam_shapes", named.fingerprint)
    assert command(*classes, "--weights", checkpoint) == 0
    for option, message in (("fold", "fold has no effect"), ("transductive", "is transductive")):
        value = 1 if option == "fold" else True
        assert command(*classes, "--weights", checkpoint, **{option: value}) == 1
        assert message in last_error(capsys)
    with pytest.raises(FewShotError, match="not a model for few-shot segmentation"):
        FewShotSegInferencer(weights=checkpoint)


def test_an_unregistered_type_says_what_to_import(classes, capsys):
    Path("own_conv.py").write_text(
        "from mmfewshot_ext.registry import MODELS\n"
        "@MODELS.register_module()\n"
        "class OwnConv(MODELS.get('Conv4')): pass\n"
    )
    lines = (
        "custom_imports = dict(imports='own_conv')",
        "model = dict(backbone=dict(type='OwnConv'))",
    )
    checkpoint = train(write_config(".", "csam_shapes", *lines), "work", steps=1)
    del sys.modules["own_conv"], MODELS.module_dict["OwnConv"]
    assert command(*classes, "--weights", checkpoint) == 1
    assert "custom_imports.imports=own_conv" in last_error(capsys)
    assert "own_conv" not in sys.modules
    assert command(*classes, "--weights", checkpoint, custom_imports__imports="own_conv") == 0
    del sys.modules["own_conv"], MODELS.module_dict["OwnConv"]


@pytest.mark.parametrize(
    "part",
    [
        dict(type="marker"),
        dict(type="marker.Head"),
        dict(type="mmseg.marker"),
        dict(type="Conv4", _scope_="marker"),
        dict(type="Conv4", norm_cfg=dict(type="marker")),
        dict(type="Conv4", init_cfg=dict(type="Pretrained", checkpoint="weights")),
        dict(type="TimmResNet", model_name="resnet10t", pretrained="weights"),
        dict(type="TimmResNet", model_name="resnet10t", checkpoint_path="weights"),
        dict(type="TimmResNet", model_name="local-dir:folder"),
        dict(type="mmseg.CrossEntropyLoss", class_weight="weights.pkl"),
        dict(type="mmpretrain.HuggingFaceClassifier"),
    ],
)
def test_a_checkpoint_cannot_name_what_would_be_imported_or_opened(part, csam):
    Path("marker.py").write_text("open('imported', 'w').close()")
    contents = torch.load(csam)
    contents["meta"]["carried_config"]["model"]["backbone"] = part
    torch.save(contents, "changed.pth")
    with pytest.raises(FewShotError, match="may name only registered layers"):
        FewShotClsInferencer(weights="changed.pth")
    assert not Path("imported").exists()


def test_nor_can_its_pipeline_or_its_other_keys(csam):
    Path("marker.py").write_text("open('imported', 'w').close()")
    contents = torch.load(csam)
    contents["meta"]["carried_config"]["custom_imports"] = dict(imports=["marker"])
    torch.save(contents, "changed.pth")
    assert FewShotClsInferencer(weights="changed.pth").name == "csam_shapes"
    for kind in ("marker", "mmpretrain.torchvision/ConvertImageDtype"):
        contents["meta"]["carried_config"]["test_pipeline"] = [dict(type=kind)]
        torch.save(contents, "changed.pth")
        with pytest.raises(FewShotError, match=r"test_pipeline\.0\.type"):
            FewShotClsInferencer(weights="changed.pth")
    assert not Path("imported").exists()


def test_every_shipped_model_can_be_carried(csam):
    provenance, opened = read_checkpoint(csam).provenance, []
    with reading_each_config_once():
        for name in shipped_configs():
            carried = carried_config.config_to_carry(load_config(name), name)
            if carried:
                contents = {"meta": {"carried_config": carried}}
                checkpoint = Checkpoint(Path(name), contents, provenance)
                opened.append(carried_config.open_carried_config(checkpoint)[1])
    others = shipped_configs().keys() - set(opened)
    assert {name for name in others if not ("pspnet" in name or "pretrain" in name)} == set()


@pytest.mark.parametrize(
    ("first", "folder"),
    [
        ("import os", "os.path.join('runs', 'a')"),
        ("from pathlib import Path", "str(Path('runs/a'))"),
    ],
)
def test_a_config_may_begin_with_an_import(first, folder):
    config = write_config(
        ".", "csam_shapes", "train_cfg = dict(max_iters=2)", f"work_dir = {folder}"
    )
    config.write_text(f"{first}\n{config.read_text()}")
    assert command("train", config, "--no-validate") == 0
    assert read_checkpoint("runs/a").contents["meta"]["iter"] == 2
    assert load_config("runs/a/config.py").work_dir == "runs/a"
