import dataclasses
import itertools
import random
import weakref
from collections import OrderedDict

import cv2
import numpy as np
import pytest
import torch
from colour_models import GREY, RED, save, scene, write_config
from mmengine.registry import DefaultScope
from PIL import Image
from support import dataset_of, real_data, score, without_masks

from mmfewshot_ext.apis import FewShotSegInferencer, LeftOutWarning, Support, inferencer
from mmfewshot_ext.engine.checkpoints.checkpoint import read_checkpoint, write_checkpoint
from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.evaluation import EpisodeIoU, predicted_mask
from mmfewshot_ext.registry import INFERENCERS


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    return write_config(tmp_path_factory.mktemp("config"), "segment")


@pytest.fixture(scope="module")
def segment(config):
    return INFERENCERS.build(dict(type="FewShotSegInferencer", model=config, device="cpu"))


@pytest.fixture(scope="module")
def trained(dbam):
    return FewShotSegInferencer("dbam_shapes", dbam, "cpu")


def encode(segment, *scenes, **options):
    images, masks = zip(*(scene(*labels) for labels in scenes), strict=True)
    return segment.encode_support(images=images, masks=masks, **options)


@pytest.mark.parametrize("batch_size", [1, 2])
def test_several_classes_with_uneven_shots(segment, batch_size):
    support = encode(segment, (0, 1, 2), (1, 1), (0, 0), classes=["red", "green"])
    assert support.encoded[1]["counts"].tolist() == [384, 768, 0]
    assert support.encoded[2]["counts"].tolist() == [384, 0, 0]
    queries = [scene(2, 3, 1)[0], scene(0, 3)[0], scene(1)[0]]
    result = segment(queries, support=support, batch_size=batch_size, return_vis=True)
    for labels, expected in zip(result["predictions"], [(2, 0, 1), (0, 0), (1,)], strict=True):
        assert np.array_equal(labels, scene(*expected)[1])
    assert result["confidences"][2]["red"] == pytest.approx(1 / (1 + np.exp(-1)), abs=1e-3)
    assert max(result["confidences"][1].values()) < 0.5
    assert result["visualization"][2][12, 8].argmax() == 0  # red, in RGB
    assert not segment(queries[0], support, threshold=0.8)["predictions"][0].any()


def test_the_largest_margin_wins_in_any_order(segment):
    colours = [GREY, RED, (220, 60, 30), (220, 40, 30), (220, 50, 30)]
    image, mask = scene(0, 1, 2, colours=colours)
    query = scene(3, 4, 0, colours=colours)[0]
    for order, expected in (([0, 1, 2], (1, 2, 0)), ([0, 2, 1], (2, 1, 0))):
        support = segment.encode_support(image, np.array(order)[mask])
        assert np.array_equal(segment(query, support)["predictions"][0], scene(*expected)[1])


def test_paths_pil_images_arrays_and_boxes_agree(segment, tmp_path):
    image, mask = scene(0, 1, 0)
    files = save(tmp_path / "a.png", image), save(tmp_path / "m.png", mask * 255)
    bgr = np.asarray(image)[..., ::-1]
    for support in (
        segment.encode_support(*files),
        segment.encode_support([image], [Image.fromarray(mask)]),
        segment.encode_support(bgr[None], [mask > 0]),
        segment.encode_support([image], boxes=[[16, 0, 32, 24]]),
        segment.encode_support([image, scene(2)[0]], boxes=[{"red": [[16, 0, 32, 24]]}, []]),
    ):
        assert support.encoded[1]["counts"].sum() == 384
        for labels in segment([files[0], image, bgr], without_masks(support))["predictions"]:
            assert np.array_equal(labels, mask)


def test_an_object_that_vanishes_is_refused_unless_another_shows(segment, tmp_path):
    image, mask = np.zeros((640, 640, 3), np.uint8), np.zeros((640, 640), np.uint8)
    mask[3, 3:6] = 1
    path = save(tmp_path / "speck.png", mask)
    with pytest.raises(FewShotError, match=r"speck\.png is too small"):
        segment.encode_support([image], [path])
    with pytest.warns(LeftOutWarning, match=r"too small to use there\): images\[0\]"):
        support = segment.encode_support([image, scene(0, 1)[0]], [path, scene(0, 1)[1]])
    assert support.encoded[1]["counts"].tolist() == [384]


def test_a_stream_holds_no_earlier_results(segment, tmp_path):
    results = segment.stream([scene(1)[0]] * 30, encode(segment, (0, 1)), out_dir=tmp_path)
    alive = []
    for result in results:
        alive.append(weakref.ref(result.labels))
        assert sum(reference() is not None for reference in alive) <= 3
    assert len(list(tmp_path.glob("*.png"))) == 30


def test_a_video_is_streamed(segment, tmp_path, monkeypatch):
    video = cv2.VideoWriter(str(tmp_path / "a.avi"), cv2.VideoWriter_fourcc(*"MJPG"), 9, (32, 24))
    for frame in range(30):
        video.write(np.asarray(scene(0, frame % 2)[0])[..., ::-1].copy())
    video.release()
    support, pipeline, frames = encode(segment, (0, 1)), segment.pipeline, []
    monkeypatch.setattr(
        segment._ready,
        "pipeline",
        lambda item: frames.append(weakref.ref(item["img"])) or pipeline(item),
    )
    for result in segment.stream(tmp_path / "a.avi", support, overlays=True):
        assert result.labels[12, 24] == (result.page - 1) % 2
        assert sum(frame() is not None for frame in frames) <= 4
    assert len(frames) == 30


def test_results_that_are_read_back_equal_new_ones(segment, tmp_path):
    support, query = encode(segment, (0, 1)), scene(1, 0)[0]
    first, second = (segment(query, support, out_dir=tmp_path, return_vis=True) for _ in range(2))
    np.testing.assert_equal(first, second)
    assert [
        result.reused for result in segment.stream(query, support, overlays=True, out_dir=tmp_path)
    ] == [True]
    with pytest.raises(FewShotError, match="results of other images"):
        segment(scene(0, 1)[0], support, out_dir=tmp_path)


def test_two_runs_cannot_share_a_folder(segment, tmp_path):
    support = encode(segment, (0, 1))
    running = segment.stream([scene(1)[0]], support, out_dir=tmp_path)
    next(running)
    with pytest.raises(FewShotError, match="Another run is writing"):
        list(segment.stream([scene(1)[0]], support, out_dir=tmp_path))
    running.close()
    assert len(list(segment.stream([scene(1)[0]], support, out_dir=tmp_path))) == 1


def test_a_saved_support_brings_its_shipped_model_and_no_other(
    segment, config, tmp_path, monkeypatch
):
    default = tmp_path / "default.py"
    default.write_text(config.read_text() + "model['reach'] = 0.0\n")
    monkeypatch.setattr(FewShotSegInferencer, "default_model", default)
    support = encode(segment, (0, 1))
    with pytest.raises(FewShotError, match="another model"):
        FewShotSegInferencer()(scene(1)[0], dataclasses.replace(support, model=str(config)))
    monkeypatch.setattr(inferencer, "shipped_configs", lambda: {config.stem: config})
    assert FewShotSegInferencer()(scene(1)[0], support)["predictions"][0].all()
    with pytest.raises(FewShotError, match="another model"):
        FewShotSegInferencer(default)(scene(1)[0], support)


def test_an_unreadable_query_raises_once_the_rest_are_written(segment, tmp_path):
    with pytest.raises(FewShotError, match=r"gone\.jpg"):
        segment(["gone.jpg", scene(1)[0]], encode(segment, (0, 1)), out_dir=tmp_path)
    assert [path.name for path in tmp_path.glob("*.png")] == ["00000001.png"]


def test_a_support_serves_only_its_own_model(segment, config, trained, tmp_path):
    path = tmp_path / "red.safetensors"
    encode(segment, (0, 1), classes=["红"]).save(path)
    assert Support.load(path).classes == {1: "红"}
    same = FewShotSegInferencer(config, cfg_options={"model.threshold": 0.1})
    assert np.array_equal(same(scene(1, 2)[0], path)["predictions"][0], scene(1, 0)[1])
    for other in trained, FewShotSegInferencer(config, cfg_options={"model.reach": 2}):
        with pytest.raises(FewShotError, match=r"red\.safetensors was encoded by another model"):
            other(scene(1)[0], path)


@pytest.mark.parametrize("scope", [None, "mmseg"])
def test_the_callers_scope_and_random_state_are_left_alone(dbam, scope, monkeypatch):
    def state():
        current = DefaultScope.get_current_instance()
        draws = random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2]
        return current and current.scope_name, draws, torch.get_rng_state().tolist()

    monkeypatch.setattr(DefaultScope, "_instance_dict", OrderedDict())
    if scope:
        DefaultScope.get_instance("caller", scope_name=scope)
    before = state()
    segment = FewShotSegInferencer("dbam_shapes", dbam)
    segment(scene(1)[0], encode(segment, (0, 1)))
    assert state() == before and before[0] == scope


@pytest.mark.parametrize("shots", [1, 3])
def test_dbam_gives_the_masks_that_the_test_tool_scores(
    trained, dbam, shots, tmp_path, monkeypatch
):
    samples, record = [], EpisodeIoU.record
    monkeypatch.setattr(
        EpisodeIoU, "record", lambda *given: samples.append(given[1]) or record(*given)
    )
    score("dbam_shapes", dbam, tmp_path, num_shots=shots, num_episodes=12)
    assert sum(predicted_mask(sample).any() for sample in samples) >= 6
    plain = FewShotSegInferencer("dbam_shapes", dbam, None, {"model.recognise_base_classes": False})
    reader = dataset_of("dbam_shapes").reader
    for sample, segment in itertools.product(samples, (plain, trained)):
        episode = sample["episode"]
        pairs = [reader.read(item.image, item.class_id) for item in episode.supports]
        segment.encode_support(*zip(*pairs, strict=True)).save(tmp_path / "support")
        support = segment.load_support(tmp_path / "support")
        if segment is plain or support.encoded[1]["base_channel"] == 0:
            (mask,) = segment(reader.image(episode.queries[0].image), support)["predictions"]
            assert np.array_equal(mask, predicted_mask(sample))


def test_a_base_class_is_recognised_and_found(dbam, tmp_path):
    # An ensemble that trusts its base learner, as a fully trained one does.
    checkpoint = read_checkpoint(dbam)
    checkpoint.state_dict["ensemble.c"][1] = 50
    checkpoint.state_dict["base_learner.conv_seg.weight"] *= 100
    checkpoint.state_dict["base_learner.conv_seg.bias"] *= 100
    write_checkpoint(tmp_path / "strict.pth", checkpoint.contents, checkpoint.provenance)
    reader, found = dataset_of("dbam_shapes").reader, {}
    for recognise in (True, False):
        options = {"model.recognise_base_classes": recognise}
        segment = FewShotSegInferencer("dbam_shapes", tmp_path / "strict.pth", None, options)
        shares = []
        for number in range(10):
            image, labels = reader.read(f"train-{number}")
            mask = labels == labels.max()
            support = without_masks(segment.encode_support([image], [mask]))
            (predicted,) = segment(image, support)["predictions"]
            shares.append(predicted[mask].mean())
        found[recognise] = np.median(shares)
    assert found[True] > 0.6 and found[False] < 0.3, found


def test_bam_refuses_an_object_between_its_cells(trained):
    image, mask = np.full((97, 97, 3), 128, np.uint8), np.zeros((97, 97), np.uint8)
    mask[3, 3:6] = 1
    with pytest.raises(FewShotError, match=r"masks\[0\] is too small for the model"):
        trained.encode_support([image], [mask])


@pytest.mark.parametrize(
    "options, message",
    [
        (dict(model="csam_shapes"), "not a model for few-shot segmentation"),
        (dict(model="pspnet_shapes"), "not a model for few-shot segmentation"),
        (dict(model="dbam_shapes", weights="gone.pth"), r"gone\.pth does not exist"),
        (dict(model="dbam_shapes", device="cuda:99"), "Cannot use the device cuda:99"),
    ],
)
def test_a_wrong_model_gets_one_line(options, message):
    with pytest.raises(FewShotError, match=message):
        FewShotSegInferencer(**options)


def test_the_default_model_needs_no_checkpoint(tmp_path):
    real_data()  # the switch for tests that may download
    reader, segment = dataset_of("dbam_shapes").reader, FewShotSegInferencer()
    image, labels = reader.image("val-0"), reader.labels("val-0")
    without_masks(segment.encode_support([image], [labels])).save(tmp_path / "support")
    (predicted,) = segment(image, tmp_path / "support")["predictions"]
    assert (predicted == labels).mean() > 0.85
