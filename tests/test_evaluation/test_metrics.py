import numpy as np
import pytest
import scipy.stats
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from mmfewshot_ext.evaluation import EpisodeAccuracy, EpisodeIoU, GeneralizedIoU
from mmfewshot_ext.evaluation.comparison import paired_difference
from mmfewshot_ext.structures import Episode, Item, LoadedEpisode


def evaluate(metric, samples, order=None):
    metric.dataset_meta = {"class_names": {1: "a", 2: "b"}, "base_names": ["x", "y"]}
    for index in order or range(len(samples)):
        episode, queries, predictions = samples[index]
        metric.process([LoadedEpisode(index, episode, [], queries)], predictions)
    return metric.evaluate(len(samples))


def pixels(values):
    return {"data": torch.tensor([values])}


def sample(class_id, mask, truth, seed=0):
    episode = Episode((Item(class_id, "s"),), (Item(class_id, "q"),), seed)
    return episode, [{"truth": np.array(truth)}], [{"pred_sem_seg": pixels(list(map(int, mask)))}]


def test_iou_sums_over_episodes_before_it_divides():
    samples = [
        sample(1, [1, 1, 0, 1], [1, 0, 0, 255]),  # 1 / 2, background 1 / 2
        sample(2, [1, 0, 0, 0], [1, 0, 0, 0]),  # 1 / 1, background 3 / 3
        sample(1, [1, 0, 0, 0], [1, 1, 1, 1], seed=1),  # 1 / 4, background 0 / 3
    ]
    assert evaluate(EpisodeIoU(), samples) == pytest.approx(
        {
            "IoU/a": 100 * 2 / 6,
            "IoU/b": 100,
            "mIoU": 100 * (2 / 6 + 1) / 2,
            "FB-IoU": 100 * (3 / 7 + 4 / 8) / 2,
            "mIoU_std": np.std([75, 25], ddof=1),
        }
    )


truths = arrays(np.uint8, 12, elements=st.sampled_from([0, 1, 255]))
episodes = st.lists(st.tuples(st.integers(1, 2), arrays(bool, 12), truths), min_size=1, max_size=6)


@given(episodes, st.randoms())
def test_iou_ignores_255_and_the_order(episodes, rng):
    scores = evaluate(EpisodeIoU(), [sample(*episode) for episode in episodes])
    flipped = [sample(c, mask ^ (truth == 255), truth) for c, mask, truth in episodes]
    assert evaluate(EpisodeIoU(), flipped, rng.sample(range(len(flipped)), len(flipped))) == scores
    assert all(0 <= score <= 100 for score in scores.values())
    perfect = [sample(c, [*(truth == 1), 1, 0], [*truth, 1, 0]) for c, _, truth in episodes]
    assert set(evaluate(EpisodeIoU(), perfect).values()) == {100}


def test_generalized_scores():
    episode = sample(1, [0] * 6, [1, 1, 0, 0, 0, 255])
    episode[1][0]["base_labels"] = np.array([0, 0, 1, 1, 0, 255])
    episode[2][0]["pred_generalized"] = pixels([3, 1, 1, 1, 2, 3])
    scores = evaluate(GeneralizedIoU(), [episode])
    expected = {"mIoU_novel": 50, "mIoU_base": 200 / 3, "mIoU_all": (50 + 200 / 3) / 2}
    assert {key: scores[key] for key in expected} == pytest.approx(expected)


def test_accuracy_and_its_interval():
    items = Item(7, "a"), Item(3, "b")
    samples = [
        (Episode(items, items), [{}, {}], [{"pred_label": label} for label in labels])
        for labels in ([0, 1], [0, 0])
    ]
    assert evaluate(EpisodeAccuracy(), samples) == pytest.approx(
        {"accuracy": 75, "accuracy_ci95": 49}
    )


def test_pairing_finds_a_gain_that_the_spread_would_hide():
    rng = np.random.default_rng(0)
    first, gains = rng.normal(60, 15, 400), rng.normal(0.5, 1, 400)
    sides = [[[[{"accuracy": value} for value in side]]] for side in (first, first + gains)]
    difference, low, high = paired_difference(*sides)
    assert difference == pytest.approx(gains.mean())
    assert (high - low) / 2 == pytest.approx(1.96 * gains.std() / 20, rel=0.15)


def test_a_paired_difference_in_miou_averages_the_folds():
    def fold(intersection):
        return [{"class_id": c, "foreground": [intersection, 10]} for c in (1, 2, 2)]

    assert paired_difference([[fold(5), fold(5)]], [[fold(6), fold(8)]]) == pytest.approx(
        (20, 20, 20)
    )


def test_an_interval_over_seeds_is_welch_s_when_all_episodes_agree():
    first, second = [38.0, 41.5, 39.0], [41.5, 42.0, 40.5, 43.0]
    sides = ([[[{"accuracy": score}] * 50] for score in side] for side in (first, second))
    expected = scipy.stats.ttest_ind(second, first, equal_var=False).confidence_interval()
    assert paired_difference(*sides) == pytest.approx((2.25, *expected))
