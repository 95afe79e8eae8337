"""The default classifier's head, on made-up features."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.models.heads import FittedLinearHead, PrototypicalHead
from mmfewshot_ext.models.heads.fitted_linear import class_distance
from mmfewshot_ext.models.layers.linear_rules import cosine_rule, ridge_rule

close = torch.testing.assert_close
HEAD = FittedLinearHead()


def labels_of(counts):
    return torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))


def features_of(labels, seed, signal=1.0, where=(-1, 0), width=24):
    """Noise, in which only one statistic of some blocks tells the classes apart."""
    centres = torch.randn(100, width, generator=torch.Generator().manual_seed(0))
    features = torch.randn(len(labels), 5, 4, width, generator=torch.Generator().manual_seed(seed))
    features.movedim(0, -2)[where] += signal * centres[labels]
    return features


def scores_of(examples, labels, queries):
    return HEAD.scores(HEAD(HEAD.fit(examples, labels, int(labels.max()) + 1), queries))


def accuracy(scores, labels):
    return float(scores.argmax(1).eq(labels).float().mean())


@given(st.lists(st.integers(2, 5), min_size=2, max_size=4), st.integers(2, 20), st.booleans())
def test_left_out_logits_equal_fitting_again(counts, width, is_ridge):
    def fit(vectors, members):
        return ridge_rule(vectors, members, 0.1) if is_ridge else cosine_rule(vectors, members)

    members = F.one_hot(labels_of(counts)).double()
    noise = torch.randn(len(members), width, generator=torch.Generator().manual_seed(width))
    vectors = F.normalize(noise.double())
    for index, logits in enumerate(fit(vectors, members).left_out):
        others = torch.arange(len(members)) != index
        rule = fit(vectors[others], members[others])
        close(logits, rule.weight @ vectors[index] + rule.bias)


@given(st.lists(st.integers(1, 5), min_size=2, max_size=5), st.randoms(use_true_random=False))
def test_the_order_of_examples_and_classes_does_not_matter(counts, random):
    labels = labels_of(counts)
    examples, queries = features_of(labels, 1), features_of(labels, 2)
    order = random.sample(range(len(labels)), len(labels))
    names = torch.tensor(random.sample(range(len(counts)), len(counts)))
    shuffled = scores_of(examples[order], names[labels][order], queries)
    close(shuffled[:, names], scores_of(examples, labels, queries), rtol=0, atol=1e-5)


def test_one_example_each_of_classes_that_are_far_apart_gives_the_cosine_rule():
    labels = labels_of([1] * 5)
    examples, queries = features_of(labels, 1), features_of(labels.repeat(20), 2, signal=0.3)
    cosines = PrototypicalHead("cosine")(
        HEAD.summary(examples)[:, -1], HEAD.summary(queries)[:, -1]
    )
    assert scores_of(examples, labels, queries).argmax(1).equal(cosines.argmax(1))


def test_one_example_each_of_classes_that_look_alike_uses_the_earlier_blocks():
    labels, truth, where = labels_of([1] * 4), labels_of([100] * 4), (slice(0, 4), slice(None))
    examples, queries = features_of(labels, 1, where=where), features_of(truth, 2, where=where)
    assert accuracy(scores_of(examples, labels, queries), truth) < 0.5
    for features in examples, queries:
        features[:, -1] += 3  # now the last block sees much the same in every image
    assert accuracy(scores_of(examples, labels, queries), truth) > 0.9


@given(st.lists(st.integers(1, 5), min_size=2, max_size=5))
def test_the_distance_between_classes_does_not_depend_on_their_sizes(counts):
    labels = labels_of(counts)
    vectors = F.normalize(torch.eye(len(counts)) + 1)
    distance = class_distance(vectors[labels], F.one_hot(labels).float())
    close(distance, 1 - vectors[0] @ vectors[1])


@pytest.mark.parametrize("where", [(-1, 0), (0, slice(None)), (slice(2, 4), 2)])
def test_the_examples_find_the_blocks_that_tell_them_apart(where):
    labels, truth = labels_of([12] * 4), labels_of([100] * 4)
    scores = scores_of(
        features_of(labels, 1, 1.2, where), labels, features_of(truth, 2, 1.2, where)
    )
    assert accuracy(scores, truth) > 0.9


@pytest.mark.parametrize("signal", [0.0, 0.25, 0.5, 1.0])
def test_the_top_score_is_about_the_chance_of_being_right(signal):
    labels, truth = labels_of([30] * 4), labels_of([200] * 4)
    scores = scores_of(features_of(labels, 1, signal), labels, features_of(truth, 2, signal))
    assert float(scores.amax(1).mean()) == pytest.approx(accuracy(scores, truth), abs=0.1)


def test_a_class_with_few_examples_is_not_crowded_out():
    labels, rare, where = labels_of([3, 30, 30]), labels_of([200]), (0, slice(None))
    scores = scores_of(features_of(labels, 1, 1.2, where), labels, features_of(rare, 2, 1.2, where))
    assert accuracy(scores, rare) > 0.8


def test_fits_a_hundred_classes_of_thousands_of_examples():
    labels, truth = labels_of([20] * 100), labels_of([2] * 100)
    support = HEAD.fit(features_of(labels, 1, 2.0), labels, 100)
    assert support["weight"].shape == (100, 5 * 4 * 24)
    assert accuracy(HEAD(support, features_of(truth, 2, 2.0)), truth) > 0.95


def test_identical_examples_give_even_scores():
    labels = labels_of([2, 2])
    examples = features_of(labels, 1)[:1].repeat(4, 1, 1, 1)
    close(scores_of(examples, labels, examples), torch.full((4, 2), 0.5), rtol=0, atol=1e-3)


def test_a_single_example_is_certain():
    labels = labels_of([1])  # export tries a support of this size
    assert scores_of(features_of(labels, 1), labels, features_of(labels, 2)).tolist() == [[1]]


def test_another_backbone_is_refused():
    with pytest.raises(FewShotError, match="ViTStatistics, but the backbone gives 2 x 64"):
        HEAD.fit(torch.ones(2, 64), torch.arange(2), 2)
