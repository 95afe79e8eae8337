"""The manual's commands and the examples, run as written but at small sizes."""

import json
import re
import runpy
import shlex

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image
from support import ROOT

from mmfewshot_ext import cli
from mmfewshot_ext.datasets.readers import ShapeScenes

TINY_VIT = [
    f"model.backbone.{option}"
    for option in ("pretrained=False", "depth=1", "embed_dim=64", "num_heads=1")
]
OUTPUTS = {
    "README.md": ["results/report.html", "results.csv"],
    "docs/your-images.md": ["results/vis/a.jpg", "results.csv", "cats.safetensors"],
    "docs/classify.md": ["scored.csv", "sorted/*/a.jpg", "later.csv"],
    "docs/images.md": ["results/a.png", "maps/a.png"],
    "docs/masks.md": ["results/a.png"],
    "docs/outputs.md": ["results/.mmfewshot_ext", ".mmfewshot_ext.results.csv"],
    "docs/answers.md": ["results/objects.csv", "results/export/labelme/b.json", "next/report.html"],
    "docs/walkthrough.md": ["round2/export/coco.json", "work_dirs/coins/*/results.json"],
    "docs/training.md": ["metrics.json", "work_dirs/cross_validate/table.tex", "onnx/match.onnx"],
    "docs/datasets.md": ["work_dirs/own_segmentation/*/results.json"],
    "docs/extending.md": ["work_dirs/own_head_and_reader/*/results.json"],
}


def save(array, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(array).save(path)


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    """The files that the manual speaks of."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT / "examples")
    scenes = ShapeScenes(num_images=40)
    for images in ("train", "val"):
        for name in scenes.image_ids(images):
            image, labels = scenes.read(name)
            labels = np.where(labels > 0, labels % 5 + 1, 0).astype(np.uint8)
            save(image, tmp_path / f"data/parts/img_dir/{images}/{name}.png")
            save(labels, tmp_path / f"data/parts/ann_dir/{images}/{name}.png")
    for folder in ("photos", "examples", "classes/cat", "classes/dog"):
        save(image, tmp_path / folder / "a.jpg")
    save(image[::-1], tmp_path / "known/cat/b.jpg")
    save(image[::-1], tmp_path / "photos/b.jpg")
    for folder in ("masks", "known_masks"):
        save(labels > 0, tmp_path / folder / "a.png")
    save((labels > 0).astype(np.uint8) + 1, tmp_path / "strokes/a.png")
    shape = dict(label="cat", shape_type="rectangle", points=[[9, 9], [50, 50]])
    size = dict(imageHeight=97, imageWidth=97)
    (tmp_path / "examples/a.json").write_text(json.dumps(dict(size, shapes=[shape])))
    coco = dict(
        images=[dict(id=1, file_name="a.jpg", height=97, width=97)],
        categories=[dict(id=1, name="cat")],
        annotations=[dict(id=1, image_id=1, category_id=1, bbox=[9, 9, 40, 40])],
    )
    (tmp_path / "instances.json").write_text(json.dumps(coco))
    (tmp_path / "boxes.csv").write_text("file,class,x1,y1,x2,y2\na.jpg,cat,9,9,50,50\n")
    (tmp_path / "yolo/labels").mkdir(parents=True)
    (tmp_path / "yolo/data.yaml").write_text("names: [cat]")
    (tmp_path / "yolo/labels/a.txt").write_text("0 0.3 0.3 0.4 0.4")
    (tmp_path / "scenes").mkdir()
    tifffile.imwrite(tmp_path / "scenes/a.tif", np.dstack([image] * 2).astype(np.uint16))
    np.savez("images.npz", images=np.stack([image[:28, :28]] * 80), labels=np.arange(80) % 20)
    return tmp_path


def small(words):
    """The extra arguments that make a command quick, and free of downloads."""
    options = ["train_cfg.max_iters=2", *["num_episodes=3"] * ("pspnet" not in words[1])]
    if words[0] in ("segment", "classify"):
        return ["--cfg-options", *TINY_VIT]
    if "plain_mmseg" in words[1]:
        return ["--cfg-options", options[0]]
    if "own_segmentation" in words[1]:
        options += ["min_pixels=50", "model.backbone.pretrained=False"]
        options += ["train_dataloader.batch_size=2"]
    base = ["--base-options", options[0]] if words[0] == "cross-validate" else []
    return [*base, "--cfg-options", *options]


@pytest.mark.parametrize("page", OUTPUTS)
def test_the_commands_run(page, workspace, launched):
    blocks = re.findall(r"```bash\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)
    for script, folder in re.findall(
        r"^python (examples/\S+) (\S+)$", "".join(blocks), re.MULTILINE
    ):
        runpy.run_path(str(ROOT / script))["main"](folder)
    for line in re.findall(r"^(?:\S+=\S+ )?mmfewshot-ext (.*)", "".join(blocks), re.MULTILINE):
        words = shlex.split(line, comments=True)
        words = [str(ROOT / word) if word.endswith(".py") else word for word in words]
        torch.manual_seed(0)  # the same stand-in for DINOv2 each time
        assert cli.main(words + small(words)) == 0, line
    assert all(list(workspace.glob(pattern)) for pattern in OUTPUTS[page])


@pytest.mark.parametrize(
    "page",
    sorted({*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("configs/*/*.md")}),
    ids=lambda page: str(page.relative_to(ROOT)),
)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []
