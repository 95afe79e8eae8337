"""The sampler, the transforms and stored episodes."""

import json
import random
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import DATA, dataset_of
from torch.utils.data import DataLoader

from mmfewshot_ext.datasets.episode_file import read_episodes, write_episodes
from mmfewshot_ext.datasets.image_store import ImageStore
from mmfewshot_ext.datasets.sampler import EpisodeSampler
from mmfewshot_ext.datasets.segmentation import to_boxes
from mmfewshot_ext.datasets.transforms import Letterbox, RandomWarp, Stretch
from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.models.layers.resize import restore
from mmfewshot_ext.structures import Episode, Item

images = st.sets(st.integers(0, 20).map(str), min_size=6).map(sorted)
members = st.dictionaries(st.integers(1, 30), images, min_size=3, max_size=6)
seeds, shots, sides = st.integers(0, 2**31), st.integers(1, 4), st.integers(24, 700)


@given(members, shots, seeds, st.integers(0, 10**6))
def test_an_epoch_has_every_query_once_with_other_images_of_its_class(members, shots, seed, epoch):
    sampler = EpisodeSampler(members, shots)
    size = len(sampler.places)
    episodes = [sampler.by_query(seed, epoch * size + index) for index in range(size)]
    assert sorted(e.queries[0].image for e in episodes) == sorted(set().union(*members.values()))
    for episode in episodes:
        items = episode.supports + episode.queries
        assert len(set(items)) == shots + 1
        assert len({item.class_id for item in items}) == 1
        assert all(image in members[class_id] for class_id, image in items)
    assert EpisodeSampler(members, shots).by_query(seed, epoch * size + size - 1) == episodes[-1]


@given(members, shots, seeds)
def test_classification_episodes_are_balanced_and_disjoint(members, shots, seed):
    episode = EpisodeSampler(members, shots).by_classes(seed, 7, num_ways=3, num_queries=2)
    assert Counter(episode.labels(episode.supports)) == dict.fromkeys(range(3), shots)
    assert Counter(episode.labels(episode.queries)) == dict.fromkeys(range(3), 2)
    assert len({*episode.supports, *episode.queries}) == 3 * (shots + 2)


def test_supports_are_drawn_evenly():
    sampler = EpisodeSampler({1: list("abcd")}, 1)
    episodes = (sampler.by_query(0, index) for index in range(2400))
    counts = Counter((episode.queries, episode.supports) for episode in episodes)
    assert len(counts) == 12
    assert all(160 < count < 240 for count in counts.values())


def test_loading_neither_reads_nor_moves_the_global_generators():
    dataset, loaded = dataset_of("dbam_shapes", "train"), []
    for seed in (1, 2):
        np.random.seed(seed), random.seed(seed)
        loaded.append(dataset[0, 5])
        assert np.random.random() == np.random.RandomState(seed).random()
        assert random.random() == random.Random(seed).random()
    np.testing.assert_equal(*loaded)
    assert not np.array_equal(loaded[0]["query_images"], dataset[1, 5]["query_images"])


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ((375, 500), (352, 472)),
        ((500, 333), (472, 312)),
        ((300, 401), (300, 401)),
        ((3, 900), (8, 472)),
    ],
)
def test_letterbox(shape, expected):
    loaded = {"img": np.full((*shape, 3), 9, np.uint8), "gt_seg_map": np.ones(shape, np.uint8)}
    loaded = Letterbox(473)(loaded)
    inside = np.zeros((473, 473), bool)
    inside[: expected[0], : expected[1]] = True
    np.testing.assert_equal(loaded["img"][..., 0], np.where(inside, 9, 0))
    np.testing.assert_equal(loaded["gt_seg_map"], np.where(inside, 1, 255))


@given(sides, sides, st.sampled_from([Letterbox(233), Letterbox(233, enlarge=True), Stretch(224)]))
def test_restore_puts_an_edge_back_where_it_was(height, width, transform):
    mask = np.zeros((height, width), np.uint8)
    mask[height // 3 :, : width // 2] = 1
    loaded = transform({"img": np.zeros((height, width, 3), np.uint8), "gt_seg_map": mask})
    scores = torch.from_numpy(loaded["gt_seg_map"] == 1).float()
    back = (restore(scores, loaded, isinstance(transform, Letterbox)) > 0.5).numpy()
    rows, columns = (
        max(1, old / new) for old, new in zip(mask.shape, loaded["img_shape"], strict=True)
    )
    assert back.shape == mask.shape
    assert abs(back[:, 0].sum() - mask[:, 0].sum()) <= 1.5 * rows + 1
    assert abs(back[-1].sum() - mask[-1].sum()) <= 1.5 * columns + 1


@given(seeds)
def test_a_warp_moves_the_image_with_its_labels_and_keeps_the_object(seed):
    np.random.seed(seed)
    labels = np.zeros((150, 220), np.uint8)
    labels[50:100, 130:190] = 1
    loaded = {"img": np.dstack([labels * 255] * 3), "gt_seg_map": labels}
    loaded = RandomWarp(121, keep_object=0.85, pad_value=(0, 0, 0))(loaded)
    kept = loaded["gt_seg_map"] == 1
    assert np.mean((loaded["img"][..., 0] > 127) != kept) < 0.01
    assert kept.sum() > 0.78 * labels.sum()


def test_a_small_image_is_centred_in_the_mean_colour():
    warp = RandomWarp(9, rotate_prob=0, blur_prob=0)
    loaded = warp({"img": np.zeros((3, 5, 3), np.uint8), "gt_seg_map": np.ones((3, 5), np.uint8)})
    np.testing.assert_equal(
        loaded["gt_seg_map"], np.pad(np.ones((3, 5)), [[3], [2]], constant_values=255)
    )
    assert loaded["img"][0, 0].tolist() == [104, 116, 124]


def test_boxes_cover_each_part():
    mask = np.array([[1, 0, 0, 0], [1, 1, 0, 255], [0, 0, 0, 1]], np.uint8)
    assert to_boxes(mask).tolist() == [[1, 1, 0, 0], [1, 1, 0, 0], [0, 0, 0, 1]]


def test_workers_fill_one_store_up_to_its_limit():
    decoded = []

    def decode(image):
        decoded.append(image)
        return np.full((2, 2, 1), int(image), np.uint8)

    names = list("12345")
    store = ImageStore(names, decode, max_bytes=12)
    assert (
        len(list(DataLoader(store, sampler=names, num_workers=1, multiprocessing_context="fork")))
        == 5
    )
    decoded.clear()
    assert [store[name].max() for name in names] == [1, 2, 3, 4, 5]
    assert decoded == ["4", "5"]


def test_the_store_keeps_images_of_any_shape_that_fits():
    shapes = {"first": (2, 3, 1), "turned": (3, 2, 1), "large": (4, 4, 1)}
    images = {name: np.arange(np.prod(s), dtype=np.uint8).reshape(s) for name, s in shapes.items()}
    store = ImageStore(list(images), lambda name: images[name].copy(), max_bytes=100)
    for name in 3 * list(images):
        np.testing.assert_equal(pixels := store[name], images[name])
        pixels[:] = 9  # as a transform that works in place would
    assert store.shapes.tolist() == [[2, 3, 1], [3, 2, 1], [0, 0, 0]]


STORED = [
    Episode((Item(1, "a"), Item(1, "b")), (Item(1, "c"),), 3),
    Episode((Item(4, "d"), Item(2, "é")), (Item(4, "f"), Item(2, "g"))),
]


def test_version_1_episodes_open_and_round_trip(tmp_path):
    assert read_episodes(DATA / "formats" / "episodes_v1.json") == STORED
    write_episodes(tmp_path / "episodes.json", STORED)
    assert read_episodes(tmp_path / "episodes.json") == STORED


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_episodes_as_windows_saves_them(encoding, tmp_path):
    text = (DATA / "formats" / "episodes_v1.json").read_text("utf-8")
    (tmp_path / "episodes.json").write_text(text, encoding, newline="\r\n")
    assert read_episodes(tmp_path / "episodes.json") == STORED


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        (dict(class_id=2), "class 2 is not a test class of shapes fold 0"),
        (dict(query="val-99999"), "val-99999 is not among the val images"),
        (dict(supports=["QUERY"]), "a query is one of its own supports"),
        (dict(supports=[]), "supports must be a list"),
        (dict(supports="val-1"), "supports must be a list"),
        (dict(class_id="one"), "invalid literal"),
        (dict(seed=float("inf")), "infinity"),
        (dict(version=2), "newer mmfewshot_ext"),
    ],
)
def test_bad_stored_episodes_are_named(entry, message, tmp_path):
    query, support, *_ = dataset_of("dbam_shapes").sampler.members[1]
    text = json.dumps([dict(class_id=1, query=query, supports=[support]) | entry])
    (tmp_path / "episodes.json").write_text(text.replace("QUERY", query))
    with pytest.raises(FewShotError, match=rf"episodes\.json.*{message}"):
        dataset_of("dbam_shapes", episode_file=str(tmp_path / "episodes.json")).test_episodes()
