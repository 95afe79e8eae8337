"""PFENet and HSNet as users meet them, and rules that the authors' stored outputs cannot see."""

from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from support import command, dataset_of, model_of, score, train

from mmfewshot_ext.datasets.authors_transforms import PFENetLetterbox
from mmfewshot_ext.datasets.readers import ShapeScenes
from mmfewshot_ext.datasets.sampler import EpisodeSampler
from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.models.layers.conv4d import Conv4dUnit
from mmfewshot_ext.models.layers.correlation import masked_cells
from mmfewshot_ext.models.layers.resize import resize, restore
from mmfewshot_ext.models.segmentors.hsnet import vote


@pytest.fixture(scope="module", params=["pfenet_shapes", "hsnet_shapes"])
def trained(request, train_once):
    return request.param, train_once(request.param, steps=200)


def test_learns_shapes_from_its_support(trained, tmp_path):
    results = score(*trained, tmp_path, num_episodes=40, test_evaluator__type="BaselineIoU")
    assert results["mIoU"] > 2 * max(results["mIoU_all_foreground"], results["mIoU_wrong_support"])


def test_segments_a_users_images(trained, tmp_path):
    """The examples have two classes and other sizes than the network's input."""
    image, labels = ShapeScenes(size=150).read("train-0")
    first, second = np.unique(labels)[1:3]
    truth = np.select([labels == first, labels == second], [1, 2]).astype(np.uint8)[:, :140]
    for name, columns in (("a", slice(None)), ("b", slice(130))):
        for folder, array in (("images", image[:, :140, ::-1]), ("masks", truth)):
            (tmp_path / folder).mkdir(exist_ok=True)
            Image.fromarray(array[:, columns]).save(tmp_path / folder / f"{name}.png")
    files = (
        "--support",
        tmp_path / "images",
        "--masks",
        tmp_path / "masks",
        "--out",
        tmp_path / "out",
    )
    model = "--model", trained[0], "--weights", trained[1]
    assert command("segment", tmp_path / "images/a.png", *files, *model) == 0
    assert np.mean(np.asarray(Image.open(tmp_path / "out/a.png")) == truth) > 0.85


def test_exports(trained, tmp_path):
    """The command fails unless ONNX Runtime agrees with PyTorch for 1, 3 and 5 shots."""
    pytest.importorskip("onnxscript")
    assert command("export", *trained, "--out", tmp_path) == 0
    assert (tmp_path / "match.onnx").is_file()


def test_pfenet_trains_under_bams_ensemble(stage_1, tmp_path):
    decoder = dict(_delete_=True, type="PFENetDecoder", in_channels=48, channels=8, grids=(1, 0.5))
    options = {
        f"model__meta_decoder__{key}": str(value).replace(" ", "") for key, value in decoder.items()
    }
    checkpoint = train(
        "bam_shapes",
        tmp_path,
        base_checkpoint=stage_1,
        default_hooks__logger__interval=1,
        **options,
    )
    assert "loss_aux" in next(tmp_path.glob("*/*.log")).read_text()
    assert {"mIoU", "mIoU_meta"} <= set(
        score("bam_shapes", checkpoint, tmp_path, num_episodes=2, **options)
    )


def test_the_authors_rules_are_stated_and_drawn(trained, tmp_path):
    config = tmp_path / "authors.py"
    config.write_text(
        f"_base_ = 'mmfewshot_ext::quickstart/{trained[0]}.py'\n"
        "test_dataloader = dict(dataset=dict(cycle='classes', small_queries=True,"
        " pipeline=[dict(type='PFENetLetterbox', size=97)]))\n"
    )
    results = score(config, trained[1], tmp_path, "--show-dir", tmp_path / "shown", num_episodes=2)
    assert (
        results["cycle"] == "classes"
        and results["small_queries"]
        and results["resized_with_padding"]
    )
    assert list((tmp_path / "shown").rglob("*.*"))


@given(st.integers(1, 7), st.floats(-3, 1), st.integers(0, 99))
def test_the_vote_counts_from_the_most_voted_pixel(shots, lean, seed):
    logits = torch.randn(2, shots, 2, 4, 5, generator=torch.Generator().manual_seed(seed))
    logits[:, :, 1] += lean
    votes = logits.argmax(2).sum(1)
    expected = votes / votes.amax((1, 2), keepdim=True).clamp(min=1) >= 0.5
    assert vote(logits).argmax(1).bool().equal(expected)


@pytest.mark.parametrize("compact", [True, False])
def test_faintly_masked_cells_stay_short(compact):
    """A cell is divided by its length plus 1e-5, so a mask of 1e-5 halves a unit vector."""
    mask = torch.tensor([[1.0, 0.0], [1e-5, 0.5]])
    cells, slots = masked_cells([torch.full((4, 2, 2), 0.5)], mask, compact)
    lengths = cells[0, slots[0]].norm(dim=-1)
    torch.testing.assert_close(lengths, torch.tensor([[1, 0], [0.5, 1]]), rtol=0, atol=1e-4)


@torch.no_grad()
def test_a_4d_unit_stays_exact_on_a_volume_of_full_size():
    torch.manual_seed(0)
    unit, volume = Conv4dUnit(4, 16, kernel=1), torch.zeros(1, 13, 13, 50, 50, 4)
    volume[:, 4:7, 4:7].uniform_()
    ours = unit(volume)
    images = volume.double().flatten(1, 2).flatten(2, 3).movedim(-1, 1)
    exact = unit.double().norm(unit.query_conv(images) + unit.support_conv(images)).relu()
    assert (ours.flatten() - exact.movedim(1, -1).flatten()).abs().max() < 2e-5


@torch.no_grad()
def test_hsnet_gives_each_episode_the_same_logits_in_any_batch():
    """Training decodes all shots together and testing one by one. One mask here is empty."""
    model, images = model_of("hsnet_shapes"), torch.randn(8, 3, 41, 70)
    masks = torch.rand(6, 41, 70).gt(0.8).byte() * torch.arange(6).ne(4)[:, None, None]
    shots = model.train().encode_shots(images[:6], masks)
    supports, query = (
        [model.merge_shots(shots[i : i + 3]) for i in (0, 3)],
        model.encode_query(images[6:]),
    )
    together = model.compare(supports, query)["shot_logits"]
    torch.testing.assert_close(model.eval().compare(supports, query)["shot_logits"], together)
    assert len(model.merge_shots(shots[3:])["mask"]) == 2  # outside training, it has no vote


def test_hsnet_refuses_a_dilated_backbone():
    model = model_of("hsnet_shapes", {"model.backbone.output_stride": 8})
    with pytest.raises(FewShotError, match="half as wide"):
        model.encode_query(torch.zeros(1, 3, 97, 97))


@given(st.integers(1, 300), st.integers(1, 300))
def test_pfenets_way_back_resizes_the_padded_square(height, width):
    loaded = PFENetLetterbox(97)({"img": np.zeros((height, width, 3), np.uint8)})
    scores = torch.randn(13, 13, generator=torch.Generator().manual_seed(0))
    square = resize(resize(scores[None, None], (97, 97)), (max(height, width),) * 2)
    torch.testing.assert_close(restore(scores, loaded), square[0, 0, :height, :width])


def test_queries_take_turns_through_pairs_or_classes():
    members = {1: list("abcdef"), 2: list("ab")}
    pairs = [EpisodeSampler(members, 1, "pairs").by_query(0, index) for index in range(8)]
    assert len({episode.queries for episode in pairs}) == 8
    classes = [EpisodeSampler(members, 1, "classes").by_query(0, index) for index in range(40)]
    assert Counter(episode.queries[0].class_id for episode in classes) == {1: 20, 2: 20}


def test_small_objects_may_be_queries_but_never_supports():
    options = dict(
        min_pixels=1000, skip_rare_classes=True, test_dataloader__dataset__small_queries=True
    )
    dataset = dataset_of("pfenet_shapes", **options)
    episodes = dataset.test_episodes()
    supports, queries = (
        [dataset.areas[item.image] for episode in episodes for item in episode[role]]
        for role in (0, 1)
    )
    class_ids = [episode.class_ids[0] for episode in episodes]
    assert min(areas[c] for areas, c in zip(supports, class_ids, strict=True)) >= 1000
    assert min(areas[c] for areas, c in zip(queries, class_ids, strict=True)) < 1000
    assert all(max(areas.values()) >= 1000 for areas in queries)
