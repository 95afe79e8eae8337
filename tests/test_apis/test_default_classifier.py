"""The default classifier with DINOv2-S's real weights, on made-up textures and one photo."""

import csv
import dataclasses
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from colour_models import save
from huggingface_hub import hf_hub_download
from safetensors.torch import save_file
from scipy.ndimage import gaussian_filter
from skimage.data import astronaut, brick, text
from support import ROOT, command

from mmfewshot_ext.apis import FewShotClsInferencer, Support
from mmfewshot_ext.apis.export import export_onnx
from mmfewshot_ext.engine.config.catalog import load_config
from mmfewshot_ext.errors import FewShotError

GRAINS = {"fine": (1, 1), "coarse": (2, 2), "streaked": (1, 3)}


def texture(name, seed):
    """Noise of the class's grain, in a tint and a contrast that say nothing about the class."""
    rng = np.random.default_rng([seed, *GRAINS[name]])
    noise = gaussian_filter(rng.standard_normal((96, 96)), GRAINS[name])[..., None]
    pixels = rng.uniform(70, 180, 3) + rng.uniform(15, 40) * noise / noise.std()
    return pixels.clip(0, 255).astype(np.uint8)


@pytest.fixture(scope="module")
def classify():
    try:
        return FewShotClsInferencer()
    except FewShotError as error:
        if "Cannot download" not in str(error):
            raise
        pytest.skip("needs the weights of DINOv2-S")


@pytest.fixture(scope="module")
def support(classify):
    images = [texture(name, seed) for name in GRAINS for seed in range(3)]
    return classify.encode_support(images, [name for name in GRAINS for _ in range(3)])


def test_tells_textures_apart_and_gives_a_stranger_no_class(classify, support):
    queries = [texture(name, seed) for seed in (10, 11) for name in GRAINS]
    result = classify([*queries, astronaut()[..., ::-1].copy()], support, allow_none=True)
    assert [each["pred_class"] for each in result["predictions"]] == [*GRAINS, *GRAINS, None]
    assert result["check"]["accuracy"] > 85


@pytest.mark.parametrize("model", ["classify_dinov2-s", "dinov2-s_mini-imagenet"])
def test_one_example_of_each_class_from_local_weights(classify, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    repository, revision = classify.model.backbone.hub_id.split("@")
    weights = hf_hub_download(repository, "model.safetensors", revision=revision)
    for name in "fine", "streaked":
        save(f"classes/{name}/a.png", texture(name, 0))
    save("truth/streaked/a.png", texture("streaked", 1))
    save("truth/people/a.png", astronaut())
    first = f"--support classes --save-support saved --model {model}"
    then = "--support saved --truth truth --allow-none --top-k 2 --sort-into sorted --out a.csv"
    for line in first, then:
        assert command("classify", *line.split(), "--weights", weights) == 0
    photo, streaked = csv.DictReader(Path("a.csv").read_text().splitlines())
    assert [photo[key] for key in ("class", "score", "class_2", "truth")] == [
        "",
        "",
        "",
        "no class",
    ]
    assert [streaked[key] for key in ("class", "class_2")] == ["streaked", "fine"]
    assert float(streaked["similarity"]) > float(photo["similarity"])
    assert Path("sorted/no class/people/a.png").exists()


def test_a_page_of_text_is_named_and_is_not_a_sure_brick(classify, tmp_path, capsys):
    """The README's examples, with which this page was "brick, 0.78"."""
    runpy.run_path(str(ROOT / "examples/make_textures.py"))["main"](tmp_path / "textures")
    support = classify.encode_support(tmp_path / "textures/classes", check=False)
    save(tmp_path / "queries/page.png", text())
    save(tmp_path / "queries/wall.png", brick()[-128:, :128])
    support.save(tmp_path / "saved")
    arguments = tmp_path / "queries", "--support", tmp_path / "saved", "--out", tmp_path / "a.csv"
    for _ in range(2):  # the second run reuses the rows
        assert command("classify", *arguments) == 0
        said = capsys.readouterr().out
        assert f"for 1 image unlike every example: {tmp_path / 'queries/page.png'}\n" in said
    page, wall = csv.DictReader((tmp_path / "a.csv").read_text().splitlines())
    assert page["unlike"] == "True" and float(page["score"]) < 0.5
    assert wall["unlike"] == "False" and wall["class"] == "brick" and float(wall["score"]) > 0.9


def test_only_unlike_queries_lose_score_and_none_with_a_support_of_0_2_0(classify, support):
    usual = texture("streaked", 10)
    queries = [usual, gaussian_filter(usual, (4, 4, 0)), astronaut()]
    last_block = {
        "known.examples": support.shared["known.examples"][:, -1],
        "known.level": support.shared["known.levels"][-1],
    }
    fitted = {key: support.shared[key] for key in ("weight", "bias")}
    old = dataclasses.replace(support, shared=fitted | last_block)
    now, before = (classify(queries, each)["predictions"] for each in (support, old))
    assert [each["unlike"] for each in now] == [False, True, True]
    assert [each["pred_class"] for each in now] == [each["pred_class"] for each in before]
    assert now[0]["pred_scores"] == before[0]["pred_scores"]
    for lowered, kept in zip(now[1:], before[1:], strict=True):
        assert 1 / 3 < lowered["pred_score"] < kept["pred_score"] and "unlike" not in kept
    assert classify(queries[1], support, allow_none=True)["predictions"][0]["pred_class"] is None
    (refused,) = classify(queries[2], old, allow_none=True)["predictions"]
    assert refused["pred_class"] is None and refused["pred_scores"] == before[2]["pred_scores"]


def test_a_support_from_before_allow_none_says_what_to_do(classify, support):
    fitted = {key: support.shared[key] for key in ("weight", "bias")}
    old = Support(support.classes, {}, support.model, support.fingerprint, shared=fitted)
    with pytest.raises(FewShotError, match="encode the examples again"):
        classify(texture("fine", 0), old, allow_none=True)


def test_the_larger_backbone_builds_and_fits():
    options = {"model.backbone.pretrained": False, "model.backbone.depth": 1}
    torch.manual_seed(0)
    classify = FewShotClsInferencer("classify_dinov2-b", cfg_options=options)
    images = [texture(name, seed) for name in ("fine", "coarse") for seed in range(2)]
    support = classify.encode_support(images, [0, 0, 1, 1])
    assert support.shared["weight"].shape == (2, 4 * 768)
    assert [each["pred_class"] for each in classify(images, support)["predictions"]] == [0, 0, 1, 1]


def test_the_exported_graphs_give_the_inferencers_scores(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    pytest.importorskip("onnxscript")
    tiny = {"pretrained": False, "depth": 2, "embed_dim": 24, "num_heads": 1}
    options = {f"model.backbone.{key}": value for key, value in tiny.items()}
    weights = tmp_path / "model.safetensors"
    torch.manual_seed(0)
    network = FewShotClsInferencer(cfg_options=options).model.backbone.net
    save_file({key: value.contiguous() for key, value in network.state_dict().items()}, weights)
    options["model.backbone.pretrained"] = str(weights)
    export_onnx(load_config("classify_dinov2-s", options), None, tmp_path)

    classify = FewShotClsInferencer(device="cpu", cfg_options=options)
    images = [texture(name, seed) for name in ("fine", "coarse") for seed in range(2)]
    support, query = classify.encode_support(images, [0, 0, 1, 1]), texture("fine", 2)
    values = {f"support.{key}": support.shared[key].numpy() for key in ("weight", "bias")}
    values["images"] = classify.pipeline({"img": query})["img"][None]
    for file in "encode_query.onnx", "match.onnx":
        session = onnxruntime.InferenceSession(tmp_path / file)
        outputs = session.run(None, {node.name: values[node.name] for node in session.get_inputs()})
        values.update(zip((node.name for node in session.get_outputs()), outputs, strict=True))
    (expected,) = classify(query, support)["predictions"]
    assert 0.01 < expected["pred_score"] < 0.99
    assert values["scores"][0] == pytest.approx(expected["pred_scores"], abs=1e-3)
