"""The two steps behind C-SAM's miniImageNet weights, and the parts that they need."""

import pickle
from dataclasses import replace

import pytest
import torch
from support import (
    assert_same_weights,
    command,
    dataset_of,
    last_error,
    logged,
    real_data,
    score,
    train,
)

from mmfewshot_ext.datasets.readers import ShapeIcons
from mmfewshot_ext.engine.checkpoints.checkpoint import add_provenance, read_checkpoint
from mmfewshot_ext.engine.config.catalog import load_config, shipped_configs, shipped_weights
from mmfewshot_ext.engine.muon import MuonWithAdam

PRETRAIN, FINETUNE = (f"csam_conv4_mini-imagenet-{step}" for step in ("pretrain", "finetune"))
SHAPES = dict(reader__type="ShapeIcons", train_dataloader__num_workers=0)
SMALL = dict(SHAPES, train_dataloader__batch_size=8, default_hooks__logger__interval=1)


def test_the_weights_serve_the_main_and_cross_domain_configs_but_no_ablation():
    main = "csam_conv4_mini-imagenet"
    weights = shipped_weights(load_config(main))
    assert weights.name == f"{main}.pth"
    for name in shipped_configs():
        if name.startswith("csam") and "mini-imagenet" in name and name != main:
            expected = weights if "-to-" in name else None
            assert shipped_weights(load_config(name)) == expected, name


def test_the_shipped_weights_give_their_documented_score_on_the_dtd_sample(tmp_path):
    options = dict(data_root=real_data("dtd"), num_queries=3)
    results = score("csam_conv4_mini-imagenet-to-dtd", None, tmp_path, **options)
    assert results["trained_on"] == "miniImageNet"
    assert results["accuracy"] == pytest.approx(44.2, abs=0.3)


def test_episodes_start_from_the_pretrained_encoder_and_keep_its_first_blocks(tmp_path):
    first = read_checkpoint(train(PRETRAIN, tmp_path / "first", steps=40, **SMALL))
    losses = list(logged(tmp_path / "first", "loss").values())
    assert losses[-1] < 0.9 * losses[0]
    options = dict(SHAPES, train_ways=2, model__backbone__init_cfg__checkpoint=tmp_path / "first")
    second = read_checkpoint(train(FINETUNE, tmp_path / "second", "--no-validate", **options))
    assert second.provenance.classes == first.provenance.classes
    assert second.provenance.details["trained_data"] == first.provenance.details["trained_data"]
    for key in (key for key in first.state_dict if key.startswith("backbone.")):
        frozen = key.startswith(("backbone.blocks.0", "backbone.blocks.1"))
        assert torch.equal(first.state_dict[key], second.state_dict[key]) == frozen, key
    options = dict(reader__type="ShapeIcons", num_episodes=1, test_dataloader__num_workers=0)
    assert "accuracy" in score("csam_conv4_mini-imagenet", second.path, tmp_path, **options)


def test_an_encoder_that_saw_a_test_class_is_refused(tmp_path, capsys):
    first = read_checkpoint(train(PRETRAIN, tmp_path / "first", **SMALL))
    leaked = next(iter(ShapeIcons().members("test")))
    add_provenance(first.contents, replace(first.provenance, classes=[leaked]))
    torch.save(first.contents, first.path)
    options = dict(SHAPES, train_ways=2, model__backbone__init_cfg__checkpoint=first.path)
    second = train(FINETUNE, tmp_path / "second", "--no-validate", **options)
    test = "test", "csam_conv4_mini-imagenet", second, "--work-dir", tmp_path
    assert command(*test, reader__type="ShapeIcons") == 1
    assert f"was trained on the test classes {leaked}" in last_error(capsys)


@pytest.mark.parametrize("name", [PRETRAIN, "relation-net_conv4_mini-imagenet-pretrain"])
def test_pretraining_resumes_exactly(name, tmp_path):
    whole = train(name, tmp_path / "whole", default_hooks__checkpoint__interval=2, **SMALL)
    resumed = train(name, tmp_path / "resumed", "--resume", whole.with_name("iter_2.pth"), **SMALL)
    assert_same_weights(whole, resumed)


def test_an_epoch_shows_each_training_image_once_with_its_label():
    dataset = dataset_of(PRETRAIN, "train", **SHAPES, train_dataloader__dataset__pipeline=[])
    dataset = pickle.loads(pickle.dumps(dataset))  # as a spawned worker gets it
    samples = [dataset[0, index] for index in range(len(dataset))]
    seen = [(dataset.metainfo["classes"][label], image.tobytes()) for image, label in samples]
    expected = [
        (name, dataset.reader.image(image).tobytes())
        for name, images in dataset.reader.members("train").items()
        for image in images
    ]
    assert sorted(seen) == sorted(expected)


@pytest.mark.parametrize("count", [-1, 5])
def test_only_blocks_that_exist_can_be_frozen(count, tmp_path, capsys):
    options = dict(SHAPES, model__backbone__frozen_blocks=count)
    assert command("train", FINETUNE, "--work-dir", tmp_path, **options) != 0
    assert "frozen_blocks must be a number from 0 to 4" in last_error(capsys)


@pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="needs PyTorch's own Muon")
@pytest.mark.parametrize("shape", [(8, 4, 3, 3), (24, 6)])
def test_the_optimiser_agrees_with_pytorchs_muon_and_adam(shape):
    torch.manual_seed(0)
    ours = [torch.randn(shape), torch.randn(5)]
    theirs = [ours[0].flatten(1).clone(), ours[1].clone()]
    options = dict(lr=0.1, weight_decay=0.1)
    optimizers = [
        MuonWithAdam(ours, **options),
        torch.optim.Muon(theirs[:1], momentum=0.9, adjust_lr_fn="match_rms_adamw", **options),
        torch.optim.Adam(theirs[1:], lr=0.1, betas=(0.9, 0.99)),
    ]
    for _ in range(5):
        for our, their in zip(ours, theirs, strict=True):
            our.grad = torch.randn_like(our)
            their.grad = our.grad.view_as(their).clone()
        for optimizer in optimizers:
            optimizer.step()
    # PyTorch orthogonalises in bfloat16. A step moves a weight by about 0.02.
    torch.testing.assert_close(ours[0].flatten(1), theirs[0], rtol=0, atol=4e-3)
    torch.testing.assert_close(ours[1], theirs[1])
