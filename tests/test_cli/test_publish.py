"""`publish`, and the loading of a file that has left its backbone out."""

import shutil
from pathlib import Path

import pytest
import timm
import torch
from safetensors.torch import save_file
from support import assert_same_weights, command, last_error, score, train, write_config

from mmfewshot_ext.apis import FewShotSegInferencer
from mmfewshot_ext.engine.checkpoints.checkpoint import read_checkpoint
from mmfewshot_ext.engine.config import catalog
from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.models.backbones.timm_base import TimmNetwork

NAME = "vit_small_patch14_dinov2.lvd142m"
SMALL = dict(depth=2, embed_dim=24, num_heads=2)
BACKBONE = dict(_delete_=True, type="TimmViT", model_name=NAME, img_size=56, out_indices=(0, 1))


def write_backbone(path):
    save_file(timm.create_model(NAME, **SMALL).state_dict(), path)
    return str(path)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Both stages on a small ViT, from a local copy of its weights."""
    folder = tmp_path_factory.mktemp("trained")
    model = dict(
        backbone=BACKBONE | SMALL,
        base_learner=dict(in_channels=24),
        mid_indices=(1, 0),
        meta_decoder=dict(in_channels=48),
        psi_index=0,
        ensemble=dict(in_channels=24),
    )
    config = write_config(
        folder,
        "dbam_shapes",
        f"model = {model}",
        "reader = dict(num_images=40)\nnum_episodes = 4\nnum_seeds = 1",
        "train_dataloader = dict(dataset=dict(pipeline=[dict(type='RandomWarp', size=56)]))",
        "test_dataloader = dict(dataset=dict(pipeline=[dict(type='Letterbox', size=56)]))",
    )
    weights = write_backbone(folder / "model.safetensors")
    options = dict(model__backbone__pretrained=weights, model__backbone__frozen=True)
    options["train_dataloader.dataset.pipeline.0.size"] = 56
    first = train(config, folder / "first", "--stage-1", "--no-validate", steps=1, **options)
    return config, train(config, folder / "second", steps=1, base_checkpoint=first), weights


@pytest.fixture(autouse=True)
def hub(trained, tmp_path, monkeypatch):
    """A file stands for Hugging Face. Without it, the machine is offline."""
    monkeypatch.chdir(tmp_path)
    create = TimmNetwork._create

    def from_our_file(self, **source):
        if "hf_hub_id" in source.get("pretrained_cfg_overlay", {}):
            source["pretrained_cfg_overlay"] = dict(file="hub.safetensors")
        return create(self, **source)

    monkeypatch.setattr(TimmNetwork, "_create", from_our_file)
    return Path(shutil.copy(trained[2], "hub.safetensors"))


def has_backbone(path):
    return any(key.startswith("backbone.") for key in read_checkpoint(path).state_dict)


def test_a_published_file_is_small_and_gives_the_same_results(trained, tmp_path):
    config, checkpoint, _ = trained
    assert command("publish", checkpoint.parent, "out.pth") == 0
    assert not has_backbone("out.pth") and set(torch.load("out.pth")) == {"meta", "state_dict"}
    assert str(checkpoint.parent.parent).encode() in checkpoint.read_bytes()
    assert str(checkpoint.parent.parent).encode() not in Path("out.pth").read_bytes()
    before, after = (score(config, path, tmp_path) for path in (checkpoint, "out.pth"))
    assert after["FB-IoU"] == before["FB-IoU"] and after["trained_data"] == before["trained_data"]
    assert after["pretrained_weights"].startswith(f"timm/{NAME}@")
    models = (FewShotSegInferencer(weights=path) for path in (checkpoint, "out.pth"))
    assert len({model.fingerprint for model in models}) == 1
    starts = {"a": checkpoint, "b": "out.pth"}
    assert_same_weights(*(train(config, k, steps=1, load_from=v) for k, v in starts.items()))


def test_export_fetches_the_backbone(trained, monkeypatch):
    def keep(graph, *_):
        graphs.append(graph)
        raise FewShotError("Tracing takes long, and has tests of its own")

    graphs = []
    monkeypatch.setattr("mmfewshot_ext.apis.export._export", keep)
    assert command("publish", trained[1], "out.pth") == 0
    assert command("export", trained[0], "out.pth", "--out", "onnx") == 1
    expected = read_checkpoint(trained[1]).state_dict
    torch.testing.assert_close(dict(graphs[0].model.state_dict()), expected, rtol=0, atol=0)


def test_offline_it_takes_the_right_local_copy_and_no_other(trained, hub, capsys):
    config, checkpoint, weights = trained
    assert command("publish", checkpoint, "out.pth") == 0
    hub.unlink()
    assert command("test", config, "out.pth") == 1
    assert "model.backbone.pretrained=FILE" in last_error(capsys)
    assert command("test", config, "out.pth", model__backbone__pretrained=weights) == 0
    other = write_backbone("other.safetensors")
    assert command("test", config, "out.pth", model__backbone__pretrained=other) == 1
    assert "other.safetensors holds other weights" in last_error(capsys)


@pytest.mark.parametrize(
    ("key", "change", "stays"),
    [("norm.bias", 1e-7, True), ("pos_embed", 1e-7, False), ("pos_embed", 1e-3, True)],
)
def test_a_tuned_backbone_stays_in(trained, key, change, stays):
    contents = torch.load(trained[1])
    contents["state_dict"][f"backbone.net.{key}"] += change
    torch.save(contents, "tuned.pth")
    assert command("publish", "tuned.pth", "out.pth") == 0
    assert has_backbone("out.pth") == stays


def test_so_does_one_that_others_could_not_fetch(trained, hub, capsys):
    write_backbone(hub)
    assert command("publish", trained[1], "out.pth", model__backbone__pretrained=trained[2]) == 0
    assert has_backbone("out.pth") and "weights differ" in capsys.readouterr().out


def test_publishing_replaces_only_a_published_file(csam, stage_1, capsys):
    shutil.copy(csam, "mine.pth")
    assert command("publish", csam, "mine.pth") == 1
    assert "would overwrite" in last_error(capsys)
    assert command("publish", csam, "out.pth") == command("publish", stage_1, "out.pth") == 0
    assert "carries no config" in capsys.readouterr().out
    assert_same_weights(stage_1, "out.pth")


def test_shipped_weights_follow_the_fold(tmp_path, monkeypatch):
    folder = tmp_path / "configs" / "own"
    folder.mkdir(parents=True)
    write_config(folder, "dbam_shapes", name="own.py")
    (folder / "metafile.yml").write_text("Models:\n- Name: own\n  Weights: own_fold{fold}.pth\n")
    monkeypatch.setattr(catalog, "MIM", tmp_path)
    for options, name in (({}, "own_fold0.pth"), ({"fold": 2}, "own_fold2.pth")):
        assert catalog.shipped_weights(catalog.load_config("own", options)) == tmp_path / name
