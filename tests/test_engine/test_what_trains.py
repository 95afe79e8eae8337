"""A researcher's change takes effect, or stops the run: tuning, adapters, losses and rates."""

import re

import pytest
import torch
from support import (
    ROOT,
    command,
    finish,
    last_error,
    logged,
    model_of,
    score,
    script,
    train,
    write_config,
)
from torch import nn

from mmfewshot_ext.engine.checkpoints.checkpoint import read_checkpoint
from mmfewshot_ext.engine.checkpoints.stage_1 import load_stage_1
from mmfewshot_ext.engine.config.catalog import load_config
from mmfewshot_ext.engine.config.rate_keys import check_custom_keys
from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.models.backbones import TimmResNet
from mmfewshot_ext.models.heads import MetaDecoder
from mmfewshot_ext.models.segmentors import BaseAndMetaSegmentor
from mmfewshot_ext.registry import MODELS

NO_DECAY = {"optim_wrapper.optimizer.weight_decay": 0}  # so only a gradient changes a weight


def zero_convolution(channels):
    convolution = nn.Conv2d(channels, channels, 1, bias=False)
    nn.init.zeros_(convolution.weight)
    return convolution


@MODELS.register_module(force=True)
class AdaptedResNet(TimmResNet):
    def __init__(self, **options):
        super().__init__(**options)
        self.adapter = zero_convolution(32)

    def stages(self):
        stem, first, second, *rest = super().stages()

        def adapted(x):
            x = second(x)
            return x + self.adapter(x)

        return stem, first, adapted, *rest


@MODELS.register_module(force=True)
class AdaptedSegmentor(BaseAndMetaSegmentor):
    def __init__(self, inside=False, **options):
        super().__init__(**options)
        owner = self.backbone if inside else self
        owner.adapter = zero_convolution(32)
        layer = self.backbone.net.layer2
        layer.register_forward_hook(lambda _, inputs, x: x + owner.adapter(x))


@MODELS.register_module(force=True)
class IdleDecoder(MetaDecoder):
    def __init__(self, **options):
        super().__init__(**options)
        self.idle = nn.Linear(1, 1)
        self.silent = nn.Parameter(torch.ones(1))

    def forward(self, *inputs):
        return super().forward(*inputs) + 0 * self.silent


@MODELS.register_module(force=True)
class MeanPrior(nn.Module):
    def forward(self, step):
        return step.outputs["prior"].mean()


@MODELS.register_module(force=True)
class SilentResNet(TimmResNet):
    def forward(self, images):
        return tuple(0 * each for each in super().forward(images))


def stage_2(stage_1, folder, config="dbam_shapes", **options):
    path = train(config, folder, steps=2, base_checkpoint=stage_1, **NO_DECAY, **options)
    return read_checkpoint(path).state_dict


def changed_in_backbone(stage_1, state):
    before = read_checkpoint(stage_1).state_dict
    keys = [key for key in before if key.startswith("backbone.")]
    return {key for key in keys if not torch.equal(before[key], state[key])}, keys


def test_only_an_explicit_frozen_false_tunes_the_backbone(stage_1, tmp_path):
    assert not changed_in_backbone(stage_1, stage_2(stage_1, tmp_path / "plain"))[0]
    tuned = stage_2(stage_1, tmp_path / "tuned", model__backbone__frozen=False)
    changed, keys = changed_in_backbone(stage_1, tuned)
    assert changed == {key for key in keys if key.endswith(("weight", "bias"))}
    head = read_checkpoint(stage_1).state_dict["decode_head.conv_seg.weight"]
    assert torch.equal(tuned["base_learner.conv_seg.weight"], head)
    assert score("dbam_shapes", tmp_path / "tuned", tmp_path, num_episodes=2)["mIoU"] >= 0


def test_tuning_stage_2_leaves_stage_1_as_it_is(tmp_path):
    config = tmp_path / "tuned.py"
    base = "_base_ = 'mmfewshot_ext::dbam/dbam_dinov2-s_pascal-5i.py'"
    config.write_text(f"{base}\nmodel = dict(backbone=dict(frozen=False))")
    assert load_stage_1(config, {}).model == load_stage_1("dbam_dinov2-s_pascal-5i", {}).model
    assert load_stage_1(config, {"model.backbone.frozen": False}).model.backbone.frozen is False


def test_a_subclass_s_forward_gives_the_maps():
    model = model_of("dbam_shapes", {"model.backbone.type": "SilentResNet"})
    maps = model.maps(torch.randn(1, 3, 33, 33))
    assert len(maps) == 5 and not any(each.any() for each in maps)


def test_frozen_stages_does_not_hide_a_void_rate():
    backbone = dict(_delete_=True, type="mmseg.ResNet", depth=18, frozen_stages=1)
    keys = {"backbone.layer4": dict(lr_mult=0.1)}
    options = {"model.backbone": backbone, "optim_wrapper.paramwise_cfg.custom_keys": keys}
    with pytest.raises(FewShotError, match="only frozen weights"):
        check_custom_keys(load_config("dbam_shapes", options), model_of("dbam_shapes", options))
    options["model.backbone.frozen"] = False
    check_custom_keys(load_config("dbam_shapes", options), model_of("dbam_shapes", options))


def test_a_part_of_the_backbone_is_tuned(stage_1, tmp_path):
    keys = "{'backbone': dict(lr_mult=0), 'backbone.net.layer3': dict(lr_mult=0.1)}"
    config = write_config(
        tmp_path,
        "dbam_shapes",
        "model = dict(backbone=dict(frozen=False))",
        f"optim_wrapper = dict(paramwise_cfg=dict(custom_keys={keys}))",
    )
    changed, _ = changed_in_backbone(stage_1, stage_2(stage_1, tmp_path / "run", config))
    assert {key.split(".")[2] for key in changed} == {"layer3"}


@pytest.mark.parametrize("views", [None, 1])
@pytest.mark.parametrize(
    "options",
    [
        {"model.type": "AdaptedSegmentor"},
        {"model.type": "AdaptedSegmentor", "model.inside": True},
    ],
    ids=["beside", "inside"],
)
def test_a_segmentor_s_adapter_trains(options, views, stage_1, tmp_path):
    state = stage_2(stage_1, tmp_path, **options, train_dataloader__dataset__num_views=views)
    (adapter,) = (value for key, value in state.items() if "adapter" in key)
    assert adapter.any() and not changed_in_backbone(stage_1, state)[0]


def test_a_backbone_s_adapter_trains_in_both_stages(tmp_path):
    options = {"model.backbone.type": "AdaptedResNet"}
    first = train("dbam_shapes", tmp_path / "first", "--stage-1", steps=2, **options)
    changed, _ = changed_in_backbone(first, stage_2(first, tmp_path / "second", **options))
    assert changed == {"backbone.adapter.weight"}


def test_the_example_trains_an_adapter_and_logs_its_loss(stage_1, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    options = dict(default_hooks__logger__interval=1, log_level="INFO")
    state = stage_2(stage_1, tmp_path, ROOT / "examples/own_additions.py", **options)
    assert state["adapters.middle.module.up.weight"].any()
    assert not changed_in_backbone(stage_1, state)[0]
    names = "loss_meta", "loss_final", "loss_pfom", "loss_prior"
    parts = [logged(tmp_path, name)[1] for name in names]
    assert parts[-1] > 0 and logged(tmp_path, "loss")[1] == pytest.approx(sum(parts), abs=1e-5)


def test_a_list_of_losses_is_their_sum(stage_1, tmp_path):
    entropy, dice = "dict(type='mmseg.CrossEntropyLoss')", "dict(type='mmseg.DiceLoss')"
    first = []
    for name, losses in enumerate([entropy, dice, f"[{entropy}, {dice}]"]):
        config = write_config(tmp_path, "dbam_shapes", f"model = dict(loss_decode={losses})")
        options = dict(default_hooks__logger__interval=1, log_level="INFO")
        stage_2(stage_1, tmp_path / str(name), config, **options)
        first.append(logged(tmp_path / str(name), "loss_final")[1])
    assert min(first) > 0 and first[2] == pytest.approx(first[0] + first[1])


@pytest.mark.parametrize(
    ("method", "calls"),
    [
        ("maps", 2),
        ("encode_shots", 1),
        ("shots_from", 1),
        ("query_from", 1),
        ("losses", 1),
        ("mask_loss", 2),
    ],
)
def test_an_override_takes_effect_in_dbam(method, calls, stage_1, tmp_path):
    seen = []

    def override(self, *arguments):
        seen.append(method)
        return getattr(BaseAndMetaSegmentor, method)(self, *arguments)

    subclass = type("Overriding", (BaseAndMetaSegmentor,), {method: override})
    MODELS.register_module(module=subclass, force=True)
    train("dbam_shapes", tmp_path, steps=1, base_checkpoint=stage_1, model__type="Overriding")
    assert len(seen) == calls


def test_a_weight_without_a_gradient_stops_the_run_by_name(stage_1, tmp_path, capsys):
    options = dict(base_checkpoint=stage_1, model__meta_decoder__type="IdleDecoder")
    assert command("train", "dbam_shapes", "--work-dir", tmp_path, **options) == 1
    assert ": meta_decoder.idle.weight, meta_decoder.idle.bias. Use" in last_error(capsys)
    assert not list(tmp_path.glob("*.pth"))
    train("dbam_shapes", tmp_path, find_unused_parameters=True, **options)


def test_two_processes_name_the_weights_too(tmp_path):
    head = "dict(type='mmfewshot_ext.BaseLearnerHead', in_channels=32, in_index=2, channels=8)"
    config = write_config(tmp_path, "pspnet_shapes", f"model = dict(decode_head={head})")
    with pytest.raises(AssertionError, match=r"got no gradient.*backbone\.net\.layer4"):
        finish(script("dist_train.sh", config, 2, "--work-dir", tmp_path))
    train(config, tmp_path)  # in one process, layers past the last map that is read are exempt


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("rates(decode_head=dict(lr_mult=10))", "decode_head matches no weight. The parts"),
        ("rates(backbone=dict(lr_mult=0.1))", "backbone matches only frozen weights"),
        ("train_cfg = dict(maps_gb=1)", "maps_gb has no effect without"),
        (
            "rates(ensemble=dict(lr_mult=0))\nparam_scheduler = dict(eta_min=1e-4)",
            "eta_min would raise that rate",
        ),
        (
            "model = dict(extra_losses=dict(loss_prior=dict(type='MeanPrior')))",
            "loss_prior has no effect, since it depends on no weight that trains",
        ),
        ("model = dict(backbone=dict(frozen='no'))", "frozen must be True or False"),
        ("model = dict(extra_losses=dict(mine=dict(type='PFOMLoss')))", "name it loss_mine"),
        (
            "model = dict(adapters=dict(a=dict(after='net.layer9', module=dict(type='MSELoss'))))",
            "'net.layer9', which is not a layer",
        ),
    ],
)
def test_a_void_change_is_refused(line, message, stage_1, tmp_path, capsys):
    line = re.sub(
        r"^rates(.*)", r"optim_wrapper = dict(paramwise_cfg=dict(custom_keys=dict\1))", line
    )
    config = write_config(tmp_path, "dbam_shapes", line)
    assert command("train", config, "--work-dir", tmp_path, base_checkpoint=stage_1) == 1
    assert message in last_error(capsys)


def test_a_rate_for_a_part_that_is_turned_off_is_fine(stage_1, tmp_path):
    state = stage_2(stage_1, tmp_path, model__ensemble=None)
    assert not any(key.startswith("ensemble") for key in state)
