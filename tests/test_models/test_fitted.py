"""The default segmentor, on a tiny random ViT whose features still tell colours apart."""

import cv2
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from mmfewshot_ext import forecast
from mmfewshot_ext.apis import FewShotSegInferencer
from mmfewshot_ext.apis.export import export_onnx
from mmfewshot_ext.engine.config.catalog import load_config
from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.models.fitted import colour_table, scale, specks, tiles
from mmfewshot_ext.models.fitted.fitting import Fitter
from mmfewshot_ext.models.segmentors.base import Shot

TINY = {"pretrained": False, "depth": 1, "embed_dim": 24, "num_heads": 1}
OPTIONS = {f"model.backbone.{key}": value for key, value in TINY.items()}


def build(**options):
    torch.manual_seed(0)
    return FewShotSegInferencer("segment_dinov2-s", device="cpu", cfg_options=OPTIONS | options)


@pytest.fixture(scope="module")
def segment():
    return build()


def scene(seed, thickness=-1, side=200):
    """A red disc or ring (1) and a green square (2) on noisy grey."""
    rng, labels = np.random.default_rng(seed), np.zeros((side, side), np.uint8)
    cv2.circle(labels, rng.integers(45, 65, 2).tolist(), 36, 1, thickness)
    top, left = rng.integers(110, 130, 2)
    labels[top : top + 60, left : left + 60] = 2
    image = np.array([(110, 110, 110), (40, 40, 220), (40, 200, 40)])[labels]
    return (image + rng.normal(0, 6, image.shape)).clip(0, 255).astype(np.uint8), labels


def encode(segment, *scenes, **options):
    return segment.encode_support(*map(list, zip(*scenes, strict=True)), **options)


@pytest.fixture(scope="module")
def disc(segment):
    """A support for the disc alone."""
    image, labels = scene(0)
    return encode(segment, (image, labels == 1))


def iou(segment, support, image, truth):
    predicted = segment(image, support)["predictions"][0]
    pairs = [(predicted == label, truth == label) for label in support.classes]
    return min((ours & theirs).sum() / (ours | theirs).sum() for ours, theirs in pairs)


def test_thin_objects_are_zoomed_and_drawn_to_the_pixel(segment, tmp_path):
    encode(segment, scene(0, thickness=1)).save(tmp_path / "support")
    support = segment.load_support(tmp_path / "support")
    assert segment.notes(support) == ["Size: images are read at 896 pixels a side"]
    assert iou(segment, support, *scene(1, thickness=1)) > 0.8


def test_the_order_of_examples_and_classes_changes_nothing(segment):
    scenes = [scene(0), scene(1)]
    swapped = [(image, np.uint8([0, 2, 1])[labels]) for image, labels in scenes[::-1]]
    with torch.inference_mode():
        second = encode(segment, *swapped).encoded
    first = encode(segment, *scenes).encoded
    assert len(first[1]["zoom"]) == 1
    for label in (1, 2):
        assert all(torch.equal(value, second[3 - label][k]) for k, value in first[label].items())


def test_colour_decides_when_classes_change_places(segment):
    colours = np.array([(110, 110, 110), (40, 40, 220), (40, 80, 220)])
    rng, labels = np.random.default_rng(0), scene(0)[1]

    def picture(labels):
        return (colours[labels] + rng.normal(0, 4, (200, 200, 3))).clip(0, 255).astype(np.uint8)

    support = encode(segment, (picture(labels), labels == 1))
    swapped = np.uint8([0, 2, 1])[labels]
    assert iou(segment, support, picture(swapped), swapped) > 0.95


def test_examples_that_show_nothing_but_one_class_are_refused(segment):
    image, labels = scene(0)
    for mask in np.ones_like(labels), np.where(labels == 1, 1, 255).astype(np.uint8):
        with pytest.raises(FewShotError, match="any background, only the class disc"):
            encode(segment, (image, mask), classes={1: "disc"})


def test_a_filled_example_among_classes_that_leave_no_background_is_used(segment):
    image, labels = scene(0)
    covered = np.where(labels == 1, 1, 2).astype(np.uint8)
    filled = cv2.resize(image[-10:], (200, 200)), np.full_like(labels, 2)
    support = encode(segment, (image, covered), filled, check=False)
    image, labels = scene(1)
    assert iou(segment, support, image, np.where(labels == 1, 1, 2)) > 0.9


@given(st.integers(2, 8), st.integers(0, 100))
def test_a_colour_table_is_read_as_it_is_filled(bins, seed):
    generator = torch.Generator().manual_seed(seed)
    colours = torch.rand(2, 3, 20, generator=generator) * 2.4 - 1.2
    weights = torch.rand(2, 20, generator=generator)
    tables = torch.rand(2, bins, bins, bins, generator=generator)
    read = colour_table.look_up(tables, colours[:, :, None])[:, 0, 0]
    points = colours.flip(1).mT[:, None, None].clamp(-1, 1)
    expected = F.grid_sample(tables[:, None], points, align_corners=True)[:, 0, 0, 0]
    torch.testing.assert_close(read, expected)
    filled = colour_table.tally(colours, weights, bins)
    torch.testing.assert_close((filled * tables).sum((1, 2, 3)), (read * weights).sum(1))


def test_strokes_are_enough(segment):
    image, labels = scene(0)
    strokes = np.full_like(labels, 255)
    strokes[::12] = labels[::12]
    support = encode(segment, (image, strokes), classes={1: "disc", 2: "square"})
    assert iou(segment, support, *scene(1)) > 0.9


def test_a_long_strip_is_read_in_windows_and_an_empty_image_stays_empty(
    segment, monkeypatch, caplog
):
    monkeypatch.setattr(forecast, "PATIENCE", 0)
    support, (image, labels) = encode(segment, scene(0)), scene(1)
    empty = np.tile(image[-10:], (20, 1, 1))
    strip = np.hstack([image, empty, empty, image[:, ::-1], image])
    truth = np.hstack([labels, 0 * labels, 0 * labels, labels[:, ::-1], labels])
    assert iou(segment, support, strip, truth) > 0.93
    assert len([line for line in caplog.messages if "read in 4 windows: about" in line]) == 1
    assert not segment(empty, support)["predictions"][0].any()


@pytest.mark.parametrize("shape", [(1, 1), (3, 40), (4, 2000), (333, 517)])
def test_a_query_of_any_shape_gets_a_mask_of_that_shape(segment, disc, shape):
    assert segment(cv2.resize(scene(0)[0], shape[::-1]), disc)["predictions"][0].shape == shape


@given(st.integers(1, 20_000), st.integers(1, 20_000))
def test_no_shape_is_enlarged_without_bound(height, width):
    longest = max(scale.patch_grid((height, width))) * scale.PATCH
    assert longest <= max(8 * 448, 2 * max(height, width) + scale.PATCH)


def test_a_very_long_example_is_refused(segment):
    image, labels = scene(0)
    with pytest.raises(FewShotError, match="4000x200 pixels is too long"):
        encode(segment, (np.tile(image, (1, 20, 1)), np.tile(labels, (1, 20))))


@torch.no_grad()
def test_a_held_out_example_is_predicted_without_its_own_mask(segment):
    model, (first, truth), (second, labels) = segment.model, scene(0), scene(1)
    masks = [torch.from_numpy(mask).byte()[None] for mask in (truth == 2, labels == 1)]
    shots = [
        model.encode_shots(model.prepare([image]), mask)[0]
        for image, mask in zip((first, second), masks, strict=True)
    ]
    placed = [Shot(place, True, shot) for place, shot in enumerate(shots)]
    fit = model.fit({1: placed}, [[0]], None, lambda items, _: items)
    ((place, sample),) = fit.held_out
    assert place == 0
    assert (sample.pred_sem_seg.data[0].numpy() == (truth == 1)).mean() > 0.99
    left_out = Fitter(model, {1: shots}, 1).fit(left_out={int(shots[0]["key"])})[1]
    alone = model.merge_shots(shots[1:])
    torch.testing.assert_close(
        left_out["regression_slope"], alone["regression_slope"], rtol=0, atol=0.02
    )
    assert 0 <= sample.uncertainty < 0.3 and sample.familiarity > 0.6


@pytest.mark.parametrize("size", [0, 10**6, "large", 448.5])
def test_an_impossible_size_is_refused(size):
    with pytest.raises(FewShotError, match="size"):
        build(**{"model.size": size})


def test_the_exported_graphs_take_supports_of_their_own_size_only(disc, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    pytest.importorskip("onnxscript")
    assert export_onnx(load_config("segment_dinov2-s", OPTIONS), None, tmp_path)["size"] == 448
    session = onnxruntime.InferenceSession(tmp_path / "match.onnx")
    shapes = {node.name: node.shape for node in session.get_inputs()}
    support = disc.encoded[1]
    assert all(shapes[f"support.{key}"] == list(value.shape) for key, value in support.items())
    assert shapes["support.zoom"] == [1]


@given(st.integers(1, 200), st.integers(1, 200), st.integers(1, 3))
def test_tiles_join_into_what_they_were_cut_from(rows, columns, cells):
    maps = torch.arange(rows * columns * cells**2).float().reshape(1, rows * cells, -1)
    grown = [tile.grown() for tile in tiles.cut((rows, columns))]
    assert max(max(tile.shape) for tile in grown) < 1.5 * scale.VIEW
    torch.testing.assert_close(tiles.join(grown, [tile.crop(maps) for tile in grown]), maps)


@pytest.mark.parametrize(
    "drawn, example_dot, stays",
    [("disc", 0, False), ("disc", 1, False), ("disc", 4, True), ("line", 0, True)],
)
def test_a_speck_goes_unless_the_examples_have_one_or_objects_are_thin(drawn, example_dot, stays):
    def mask(dot):
        labels = np.zeros((200, 200), np.uint8)
        labels[20 : 120 if drawn == "disc" else 22, 20:120] = 1
        labels[180 : 180 + dot, 180 : 180 + dot] = 1
        return torch.from_numpy(labels)

    small = specks.small_object([mask(example_dot)])
    cleared = specks.clear_specks(mask(2), {1: small}, 200**2)
    assert torch.equal(cleared, mask(2 * stays))


@pytest.mark.parametrize("order", [(1, 2), (2, 1)])
def test_a_speck_inside_another_class_leaves_no_hole(order):
    clean = torch.zeros(200, 200, dtype=torch.uint8)
    clean[:80, :80], clean[100:, 100:] = order
    specked = clean.clone()
    specked[40:42, 40:42], specked[0, 198], specked[0, 199] = order[1], *order
    assert torch.equal(specks.clear_specks(specked, {1: 0.1, 2: 0.1}, 200**2), clean)
