"""A backbone is swapped in one config, and the swap reaches both stages."""

import pytest
import torch
from support import command, score, train, write_config

from mmfewshot_ext.engine.checkpoints.checkpoint import read_checkpoint

ALL = dict(out_indices=(0, 1, 2, 3))
SWIN = dict(embed_dims=8, depths=[1] * 4, num_heads=[1] * 4)
VIT = dict(embed_dims=16, num_layers=4, num_heads=2, feedforward_channels=16)
DENSE = dict(growth_rate=4, depths=[2] * 4, init_channels=8)
# Each of mmpretrain's backbones, and the channels of its four maps
BACKBONES = {
    "ResNet": (dict(depth=18, stem_channels=4, base_channels=4), (4, 8, 16, 32)),
    "ConvNeXt": (
        dict(arch=dict(depths=[1] * 4, channels=[4, 8, 12, 16]), gap_before_final_norm=False),
        (4, 8, 12, 16),
    ),
    "SwinTransformer": (dict(arch=SWIN, img_size=97, pad_small_map=True), (8, 16, 32, 64)),
    "DenseNet": (dict(arch=DENSE), (8, 8, 8, 16)),
    "MobileNetV2": (dict(widen_factor=0.25), (8, 8, 8, 16)),
    "VisionTransformer": (dict(arch=VIT, img_size=97, out_type="featmap"), (16, 16, 16, 16)),
}


@pytest.mark.parametrize("name", BACKBONES)
def test_both_stages_and_the_classifier_step(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    options, channels = BACKBONES[name]
    backbone = dict(_delete_=True, _scope_="mmpretrain", type=name, **ALL, **options)
    model = dict(
        backbone=backbone,
        base_learner=dict(in_channels=channels[3]),
        mid_indices=(2, 1),
        meta_decoder=dict(in_channels=channels[2] + channels[1]),
        psi_index=1,
        ensemble=dict(in_channels=channels[1]),
    )
    lines = f"model = {model}", "train_cfg = dict(max_iters=2)", "reader = dict(num_images=40)"
    config = write_config(tmp_path, "dbam_shapes", *lines, "num_episodes = 2")
    assert command("train", config, "--stage-1", train_cfg__max_iters=2) == 0
    assert command("train", config) == 0
    first, second = (
        {
            k: v
            for k, v in read_checkpoint(f"work_dirs/{folder}").state_dict.items()
            if "backbone" in k
        }
        for folder in ("pspnet_shapes_for_config", "config")
    )
    assert not any(key.startswith("backbone.net.") for key in first)
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    assert 0 <= score(config, "work_dirs/config", tmp_path)["mIoU"] <= 100

    model = dict(backbone=backbone, head=dict(_delete_=True, type="PrototypicalHead"))
    size = "dict(dataset=dict(pipeline=[dict(type='Stretch', size=33)]))"
    lines = f"model = {model}", f"train_dataloader = test_dataloader = {size}", "num_episodes = 2"
    config = write_config(tmp_path, "csam_shapes", *lines, name="classifier.py")
    assert (
        0
        <= score(config, train(config, tmp_path / "classifier", steps=2), tmp_path)["accuracy"]
        <= 100
    )


def test_options_and_normalisation_reach_stage_1(tmp_path):
    options = dict(model__backbone__output_stride=16, model__data_preprocessor__mean="0,0,0")
    first = train("dbam_shapes", tmp_path / "first", "--stage-1", steps=1, fold=1, **options)
    trained = read_checkpoint(first).provenance
    assert (trained.fold, trained.model_options["backbone.output_stride"]) == (1, 16)
    assert trained.model_options["data_preprocessor.mean"] == [0, 0, 0]
    train("dbam_shapes", tmp_path / "second", steps=1, base_checkpoint=first, fold=1, **options)
