"""The default segmentor behind the command, with a small random backbone."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from colour_models import save, scene
from support import command

from mmfewshot_ext.apis import FewShotSegInferencer, Support
from mmfewshot_ext.labelling.segment.labelling_order import labelling_order, unlike_examples

TINY = dict(pretrained=False, depth=1, embed_dim=48, num_heads=2)
OPTIONS = {f"model.backbone.{key}": value for key, value in TINY.items()}


def test_the_first_images_stand_for_the_largest_groups_that_have_no_example():
    kinds = np.repeat([0, 1, 2, 3], [3000, 1500, 1, 499])
    images = np.eye(8)[kinds] + np.random.default_rng(0).normal(0, 0.01, (5000, 8))
    images /= np.linalg.norm(images, axis=1, keepdims=True)
    order = labelling_order(images, images[:1])
    assert kinds[order[:2]].tolist() == [1, 3] and sorted(order) == list(range(5000))
    unlike = unlike_examples(images, images[:5])
    assert unlike[3000:].all() and unlike[:3000].mean() < 0.05
    assert not unlike_examples(images, images[:1]).any()


@pytest.mark.parametrize("model", [None, "dinov2-s_pascal-5i"])
def test_the_check_is_what_the_other_example_predicts(model):
    torch.manual_seed(0)
    segment = FewShotSegInferencer(model, cfg_options=OPTIONS)
    (first, first_mask), (second, second_mask) = scene(0, 1), scene(1, 2)
    masks = [first_mask, second_mask == 1]
    support = segment.encode_support([first, second], masks)
    alone = segment.encode_support([first], masks[:1])
    (result,) = segment.stream([second], alone, truth=masks[1:])
    assert support.check["examples"][1]["mIoU"] == result.ious["object"] > 0
    assert alone.check["mIoU"] is None
    if model is None:  # an example is described as it would be as a query
        cosines = support.shared["descriptors"].numpy() @ result.descriptor
        assert cosines.max() == pytest.approx(1, abs=1e-5) and cosines.min() < 0.999


def test_the_command_suggests_images_also_from_earlier_results(segment, capsys):
    def run(*arguments):
        torch.manual_seed(0)  # the same stand-in for DINOv2 each time
        return command("segment", *arguments, **OPTIONS)

    for name, stripes in ("a", (0, 1, 2)), ("b", (3, 3, 3)), ("c", (3, 3, 3)), ("d", (3,)):
        save(f"queries/{name}.bmp", scene(*stripes)[0])
    examples = "--support", "images/one.png", "--masks", "masks", "--classes", "1=red"
    assert run(*examples, "--size", 500, "--save-support", "s") == 0
    assert len(Support.load("s").encoded[1]["zoom"]) == 2
    assert run("queries", "--support", "s", "--out", "out", "--size", 448) == 1
    assert segment("queries --out out --size 448") == 1
    assert capsys.readouterr().err.count("drop --size") == 2
    for _ in range(2):
        assert run("queries", "images/one.png", *examples, "--size", 448, "--out", "out") == 0
        suggested = json.loads(Path("out/summary.json").read_bytes())["label_next"]
        assert len(suggested) == 3 and suggested[0] != "queries/a.bmp"
        assert f"cover least: {suggested[0]}, " in capsys.readouterr().out
        page = Path("out/report.html").read_text("utf-8")
        assert "The self-check does not speak" not in page  # one example gives no scale
        assert page.split("<h3>")[1].startswith(suggested[0]) and "images/one.png" not in suggested
    save("images/two.png", scene(0, 1, 1, 2, 2)[0]), save("masks/two.png", scene(0, 1, 1, 2, 2)[1])
    assert (
        run("queries", *examples, "--support", "images/two.png", "--size", 448, "--out", "two") == 0
    )
    unlike = json.loads(Path("two/summary.json").read_bytes())["unlike_examples"]
    assert sorted(unlike) == [f"queries/{name}.bmp" for name in "bcd"]
    assert "The self-check does not speak for 3 images" in capsys.readouterr().out
