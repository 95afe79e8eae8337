"""The five baselines give EasyFSL's scores. Run this file to store those scores anew."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from support import DATA, command, last_error, score, train

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.models import heads
from mmfewshot_ext.models.classifiers import FewShotClassifier

STORED = DATA / "easyfsl_scores.json"
WIDTH = 8
LABELS = torch.tensor([0, 1, 2, 0, 1, 2, 2, 0, 2])
# Each case has our head and its options, then EasyFSL's class and its options.
CASES = {
    "simpleshot": (heads.SimpleShotHead, {}, "SimpleShot", {}),
    "simpleshot-cl2n": (
        heads.SimpleShotHead,
        dict(center=[0.5] * WIDTH, normalize=True),
        "SimpleShot",
        dict(feature_centering=torch.full((WIDTH,), 0.5), feature_normalization=2),
    ),
    "baseline++": (heads.BaselinePlusPlusHead, {}, "Finetune", {}),
    "baseline++-long-steps": (
        heads.BaselinePlusPlusHead,
        dict(steps=20, lr=0.02, scale=5.0),
        "Finetune",
        dict(fine_tuning_steps=20, fine_tuning_lr=0.02, temperature=5.0),
    ),
    "tim": (heads.TIMHead, {}, "TIM", {}),
    "tim-long-steps": (
        heads.TIMHead,
        dict(lr=0.01, example_weight=0.3, balance_weight=2.0, certainty_weight=0.5),
        "TIM",
        dict(
            fine_tuning_lr=0.01,
            cross_entropy_weight=0.3,
            marginal_entropy_weight=2.0,
            conditional_entropy_weight=0.5,
        ),
    ),
    "laplacianshot": (heads.LaplacianShotHead, {}, "LaplacianShot", {}),
    "laplacianshot-normalized": (
        heads.LaplacianShotHead,
        dict(normalize=True, num_neighbours=4, neighbour_weight=0.4),
        "LaplacianShot",
        dict(feature_normalization=2, knn=5, lambda_regularization=0.4),
    ),
    "matching": (
        heads.MatchingHead,
        dict(in_channels=WIDTH),
        "MatchingNetworks",
        dict(feature_dimension=WIDTH),
    ),
}


def noise(seed, *shape):
    return torch.from_numpy(np.random.RandomState(seed).standard_normal(shape)).float()


def episode(seed=0):
    centres = 0.5 * noise(seed, 3, WIDTH)
    examples = centres[LABELS] + 0.5 * noise(seed + 1, len(LABELS), WIDTH)
    return examples, centres.repeat(3, 1) + 0.5 * noise(seed + 2, 9, WIDTH)


def with_seeded_weights(module):
    for seed, weight in enumerate(module.parameters()):
        weight.data = 0.3 * noise(seed, *weight.shape)
    return module


def our_scores(case, examples, queries):
    head = with_seeded_weights(CASES[case][0](**CASES[case][1]))
    with torch.inference_mode():
        return head.scores(head(head.fit(examples, LABELS, 3), queries))


@torch.no_grad()
def easyfsl_scores(case, examples, queries):
    methods = pytest.importorskip("easyfsl.methods")
    method = with_seeded_weights(
        getattr(methods, CASES[case][2])(use_softmax=True, **CASES[case][3])
    )
    method.process_support_set(examples, LABELS)
    return method(queries)


@pytest.mark.parametrize("case", CASES)
def test_gives_the_stored_scores_of_easyfsl(case):
    expected = torch.tensor(json.loads(STORED.read_text())[case])
    torch.testing.assert_close(our_scores(case, *episode()), expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize("case", CASES)
def test_gives_the_scores_of_easyfsl(case):
    expected = easyfsl_scores(case, *episode(10))
    torch.testing.assert_close(our_scores(case, *episode(10)), expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize("case", CASES)
def test_only_transductive_heads_look_at_other_queries(case):
    examples, queries = episode()
    together, alone = our_scores(case, examples, queries), our_scores(case, examples, queries[:1])
    is_same = torch.allclose(together[:1], alone, rtol=0, atol=1e-6)
    assert is_same != getattr(CASES[case][0], "transductive", False)
    assert alone.isfinite().all()


@torch.no_grad()
def test_the_lstm_does_not_see_the_order_of_examples_or_classes():
    model = FewShotClassifier(dict(type="Conv4"), dict(type="MatchingHead", in_channels=WIDTH))
    examples, queries = episode()
    shots = [dict(features=x, label=label) for x, label in zip(examples, LABELS, strict=True)]
    turned = [dict(shot, label=2 - shot["label"]) for shot in reversed(shots)]
    logits = [model.match(model.merge_shots(s), {"features": queries}) for s in (shots, turned)]
    torch.testing.assert_close(logits[0], logits[1].flip(1))


@pytest.mark.parametrize("head", [heads.SimpleShotHead(center=[0.0] * 3), heads.MatchingHead(3)])
def test_an_option_of_the_wrong_width_is_named(head):
    with pytest.raises(FewShotError, match=r"model\.head\.\w+ (has|is) 3.* have 8"):
        head.fit(episode()[0], LABELS, 3)


def config_with(head, folder):
    path = Path(folder, "with_head.py")
    path.write_text(
        '_base_ = "mmfewshot_ext::quickstart/csam_shapes.py"\n'
        "model = dict(backbone=dict(attention=None, paddings=(1, 1, 1, 1), "
        f"pool_blocks=(1, 2, 3, 4)), head={dict(head, _delete_=True)})\n"
    )
    return path


def test_heads_with_no_weights_take_a_protonet_checkpoint(tmp_path, capsys):
    checkpoint = train(config_with(dict(type="PrototypicalHead"), tmp_path), tmp_path, steps=30)
    for name in ("SimpleShotHead", "BaselinePlusPlusHead", "TIMHead", "LaplacianShotHead"):
        config = config_with(dict(type=name, normalize=True), tmp_path)
        result = score(config, checkpoint, tmp_path / name, num_episodes=4, num_shots=5)
        assert result["accuracy"] > 70  # chance is 20
        assert result["transductive"] == name.startswith(("TIM", "Laplacian"))
    assert command("train", config, "--work-dir", tmp_path / "refused") != 0
    assert "LaplacianShotHead cannot train a backbone" in last_error(capsys)


def test_matching_networks_learn_the_shapes(tmp_path):
    config = config_with(dict(type="MatchingHead", in_channels=32), tmp_path)
    before, after = (
        score(config, train(config, tmp_path / str(n), steps=n), tmp_path, num_episodes=10)
        for n in (1, 40)
    )
    assert after["accuracy"] > max(before["accuracy"] + 10, 90)


if __name__ == "__main__":
    scores = {case: easyfsl_scores(case, *episode()).double().numpy().round(6) for case in CASES}
    STORED.write_text(json.dumps({case: rows.tolist() for case, rows in scores.items()}) + "\n")
