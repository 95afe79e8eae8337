"""Against outputs of Pbihao/HDMNet at 39ec8b2, on seeded weights and on PFENet's stored episodes.

The tolerances are those of PFENet's test.
"""

import json
import re
import zlib

import numpy as np
import pytest
import torch
from support import DATA, command, last_error, model_of

from mmfewshot_ext.apis.convert import HDMNET
from mmfewshot_ext.engine.checkpoints.weights import load_for_inference
from mmfewshot_ext.engine.config.catalog import load_config
from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.registry import MODELS

CONFIG = "hdmnet_r50-released_pascal-5i"
# The parts that have BAM's seeded weights, and what HDMNet's files call them.
FROM_BAM = {
    "layer": "layer",
    "down_": "down_",
    "learner_base.0.": "ppm.",
    "learner_base.1.4.": "base_learnear.2.",
    "learner_base.1.": "cls.",
}
each_case = pytest.mark.parametrize("shots", [1, 5])


def seeded_state():
    recipe = json.loads((DATA / "hdmnet" / "recipe.json").read_text())
    keys = {name: name for name in recipe}
    bam = json.loads((DATA / "bam" / "recipe.json").read_text())
    for name in bam["layouts"]["5shot"]:
        if prefix := next(filter(name.startswith, FROM_BAM), None):
            recipe[name] = bam["tensors"][name]
            keys[name] = name.replace(prefix, FROM_BAM[prefix], 1)
    state = {}
    for name, (shape, centre, spread) in recipe.items():
        noise = np.random.RandomState(zlib.crc32(f"0:{name}".encode())).uniform(-1, 1, shape)
        value = torch.tensor(centre).double().reshape(shape if np.ndim(centre) else ())
        value = value + spread * torch.as_tensor(noise)
        state[f"module.{keys[name]}"] = value.long() if "num_batches" in name else value.float()
    return state


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """The 5-shot model, through the converter. With one shot, its shot weights have no effect."""
    folder = tmp_path_factory.mktemp("hdmnet")
    torch.save({"epoch": 0, "state_dict": seeded_state(), "optimizer": {}}, folder / "theirs.pth")
    assert (
        command("convert", "hdmnet", folder / "theirs.pth", folder / "ours.pth", "--fold", 0) == 0
    )
    model = model_of(CONFIG)
    load_for_inference(model, load_config(CONFIG), folder / "ours.pth")
    return model


def load_case(model, shots):
    case = np.load(DATA / "pfenet" / "case_5shot.npz")
    arrays = dict(
        support_images=np.flip(case["support_images"][:, :shots], -1),
        support_labels=case["support_masks"][:, :shots],
        query_images=np.flip(case["query_images"], -1)[:, None],
        query_labels=case["query_masks"][:, None],
        class_indices=np.array([[2], [7]]),
    )
    batch = model.data_preprocessor({key: torch.tensor(x.copy()) for key, x in arrays.items()})
    return batch, np.load(DATA / "hdmnet" / f"outputs_{shots}shot.npz")


def assert_matches(ours, theirs, keys):
    for key in keys:
        error = np.abs(ours[key].detach().numpy() - theirs[key]).max() / np.abs(theirs[key]).max()
        print(f"{key}: {error:.1e}")
        assert error <= 5e-5, key


def in_mode(model, training):
    """A change of mode has the backbone's fast copy made again, which takes a second."""
    return model if model.training == training else model.train(training)


@each_case
@torch.no_grad()
def test_outputs(shots, model):
    batch, theirs = load_case(in_mode(model, training=False), shots)
    supports = list(map(model.encode_support, batch["support_images"], batch["support_labels"]))
    outputs = model.compare(supports, model.encode_query(batch["query_images"][:, 0]))
    correlations = [f"correlation_{scale}" for scale in range(3)]
    stages = ["prior", *correlations, "meta_logits", "base_logits", "psi", "logits"]
    assert_matches(outputs, theirs, stages)


@torch.no_grad()
def test_an_object_too_small_for_the_grids_gives_finite_logits(model):
    images = torch.randn(1, 3, 41, 41)
    mask = torch.zeros(1, 41, 41, dtype=torch.uint8)
    mask[0, 21, 22] = 1
    support = in_mode(model, training=False).encode_support(images, mask)
    assert not support["scale_2"].any()
    outputs = model.compare([support], model.encode_query(images))
    assert all(value.isfinite().all() for value in outputs.values())


@each_case
def test_training_step(shots, model):
    batch, theirs = load_case(model, shots)
    in_mode(model, training=True).zero_grad()
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout | torch.nn.Dropout2d):
            module.eval()
    losses = model(**batch, mode="loss")
    model.parse_losses(losses)[0].backward()
    losses["loss_masks"] = losses["loss_meta"] + losses["loss_final"]
    assert_matches(losses, theirs, ["loss_masks", "loss_distil"])

    expected = {}
    for key, norm in zip(theirs["gradient_keys"], theirs["gradient_norms"], strict=True):
        rule = next(rule for rule in HDMNET if re.match(rule[0], key))
        expected[re.sub(*rule, key, count=1)] = norm
    ours = {name: p.grad.norm().item() for name, p in model.named_parameters() if p.requires_grad}
    if shots == 1:
        expected |= {name: 0 for name in ours if "shot_net" in name}
    print(f"gradients: {max(abs(ours[k] / norm - 1) for k, norm in expected.items() if norm):.1e}")
    assert ours == pytest.approx(expected, rel=2e-4)


def test_it_needs_a_base_learner():
    backbone = dict(type="TimmResNet", model_name="resnet10t", channels=(8,) * 4, stem_width=8)
    alone = MODELS.build(dict(type="HDMNet", backbone=backbone, in_channels=16))
    with pytest.raises(FewShotError, match="make it the meta_learner of a BaseAndMetaSegmentor"):
        alone.encode_query(torch.randn(1, 3, 41, 41))


def test_another_method_is_refused(tmp_path, capsys):
    torch.save({"state_dict": {"init_merge.0.weight": torch.zeros(1)}}, tmp_path / "bam.pth")
    assert command("convert", "hdmnet", tmp_path / "bam.pth", tmp_path / "out.pth", "--fold", 0)
    assert "is not an HDMNet model: it has the key init_merge" in last_error(capsys)
