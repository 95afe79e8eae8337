"""The tables and exports of `segment`, and corrected exports as the next run's examples."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
import yaml
from colour_models import BLUE, GREEN, GREY, RED, copies_at_each_write, save, scene
from PIL import Image
from pycocotools.coco import COCO
from skimage import draw

from mmfewshot_ext.labelling.segment.examples import Examples

ALL = "--export coco labelme yolo"


def picture(labels):
    return np.array([GREY, RED, GREEN, BLUE], np.uint8)[labels]


def table(name):
    with Path(name).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def two_discs():
    numbers = np.zeros((50, 90), np.uint8)
    numbers[draw.disk((25, 25), 18)], numbers[draw.disk((25, 56), 18)] = 1, 2
    return numbers


@pytest.fixture
def labels():
    """Touching discs, a ring with another class in its hole, a speck in the corner, and a line."""
    labels = np.vstack([two_discs() > 0, np.zeros((40, 90), bool)]).astype(np.uint8)
    labels[draw.disk((70, 30), 18)], labels[draw.disk((70, 30), 9)] = 1, 0
    labels[68:72, 28:32], labels[0, 0], labels[-1, 60:] = 2, 2, 2
    return labels


def test_the_tables(segment, labels):
    save("queries/=a.png", picture(labels)), save("queries/b.png", scene(0)[0])
    assert segment("queries --out out --classes 007 绿") == 0
    images, objects = table("out/images.csv"), table("out/objects.csv")
    assert list(images[0]) == [
        "file",
        "class",
        "count",
        "area",
        "confidence",
        "mean_area",
        "given",
        "unit",
    ]
    assert list(objects[0])[:8] == ["file", "class", "object", "area", "x1", "y1", "x2", "y2"]
    assert [tuple(row.values())[1:4] for row in images] == [
        ("'007", "2", str((labels == 1).sum())),
        ("绿", "3", "47"),
        ("'007", "0", "0"),
        ("绿", "0", "0"),
    ]
    assert list(objects[-1].values())[1:8] == ["绿", "5", "30", "60", "89", "90", "90"]
    assert segment("queries --out out --classes 007 绿 --pixel-size 0.1 --split") == 0
    images, objects = table("out/images.csv"), table("out/objects.csv")
    assert (images[0]["count"], images[1]["area"], objects[-1]["width"]) == ("3", "0.47", "3.0")
    assert sum(float(row["area"]) for row in objects) == pytest.approx((labels > 0).sum() / 100)


def test_a_saved_support_remembers_that_objects_touch(segment):
    save("cells/a.png", picture((two_discs() > 0) * 1)), save("ids/a.png", two_discs())
    assert segment("--support cells --masks ids --instances --save-support s") == 0
    (
        save("q/a.png", picture((two_discs()[::-1, ::-1] > 0) * 1)),
        save("t/a.png", two_discs()[::-1, ::-1]),
    )
    for option, count in ("", "2"), ("--no-split", "1"):
        assert segment(f"q --support s --truth t --out out {option}") == 0
        (row,) = table("out/images.csv")
        assert (row["count"], row["iou"]) == (count, "100.0")


@pytest.mark.parametrize("masks", ["coco.json", "labelme", "yolo/data.yaml"])
def test_an_export_reads_back_as_the_same_pixels_and_objects(segment, labels, masks):
    names = ['<b>&"', "no: 绿"]
    save("queries/a.png", picture(labels)), save("queries/day2/a.bmp", picture(labels.T))
    assert segment(f"queries --out out --split {ALL}", "--classes", *names) == 0
    examples = Examples("queries", f"out/export/{masks}", classes=names, in_order=False)
    for example, expected in zip(examples, (labels, labels.T), strict=True):
        np.testing.assert_array_equal(example.annotation.label_map(), expected)
        areas = np.bincount(example.annotation.object_map().ravel())[1:]
        rows = [row for row in table("out/objects.csv") if row["file"] == example.name]
        assert len(rows) == 6 and areas.tolist() == [int(row["area"]) for row in rows]


def test_pycocotools_reads_each_object_with_its_hole(segment, labels):
    save("queries/a.png", picture(labels))
    assert segment("queries --out out --export coco") == 0
    coco, total = COCO("out/export/coco.json"), np.zeros_like(labels)
    for annotation in coco.loadAnns(coco.getAnnIds(imgIds=1)):
        mask = coco.annToMask(annotation)
        assert mask.sum() == annotation["area"]
        total += mask * np.uint8(annotation["category_id"])
    np.testing.assert_array_equal(total, labels)
    assert coco.imgs[1]["file_name"] == "a.png" and not Path("out/export/images").exists()


def test_frames_and_deep_images_are_exported_as_pictures_that_tools_open(segment):
    save("queries/stack.tif", scene(1)[0], save_all=True, append_images=[scene(2, 0)[0]])
    save("queries/deep.png", scene(0, 3)[1].astype(np.uint16) * 900)
    save("queries/plain.JPG", scene(1, 0, 0)[0])
    Path("queries/broken.jpg").write_text("no image")
    assert segment(f"queries --out out {ALL}") == 1
    for stem, width in ("stack/00001", 16), ("stack/00002", 32), ("deep", 32), ("plain", 48):
        path = Path(f"out/export/labelme/{stem}.json")
        (copy,) = Path("out/export/yolo/images").glob(f"{stem}.*")
        for file in path.parent / json.loads(path.read_bytes())["imagePath"], copy:
            with Image.open(file) as image:
                assert (image.mode, image.width) == ("RGB", width)
    assert yaml.safe_load(Path("out/export/yolo/data.yaml").read_bytes())["names"][1] == "2"
    assert [row["page"] for row in table("out/objects.csv")] == ["", "1", "2"]
    assert "damaged" in table("out/images.csv")[0]["error"]


def test_a_corrected_file_joins_the_first_masks_and_is_never_replaced(segment, capsys):
    save("queries/a.png", scene(1, 3)[0])
    assert segment("queries --out out --classes red green --export labelme") == 0
    path = Path("out/export/labelme/a.json")
    corrected = json.loads(path.read_bytes())
    corrected["shapes"].append(dict(label="green", points=[[16, 0], [31, 0], [31, 23], [16, 23]]))
    path.write_text(json.dumps(corrected))
    assert segment("queries --out out --classes red green --export labelme") == 1
    assert "a.json would overwrite a file that was changed" in capsys.readouterr().err
    both = f"queries --support images queries/a.png --masks masks {path} --out next"
    assert segment(both) == 1
    assert "has the class green" in capsys.readouterr().err.replace("have", "has")
    assert segment(f"{both} --classes red green") == 0
    check = json.loads(Path("next/summary.json").read_bytes())["check"]
    assert check["images"] == 3 and check["examples"][2]["mIoU"] == 50


@pytest.mark.parametrize("mode", ["P", "RGB"])
@pytest.mark.parametrize("values", [(0, 1, 0), (0, 255, 0), (0, 3, 8), (GREY, RED, GREEN)])
def test_a_corrected_label_map_joins_the_first_masks_or_is_the_truth(segment, values, mode):
    paint = np.array(values, np.uint8)
    paint[0] = 0
    save("masks/one.png", paint[scene(0, 1, 2)[1]]), save("masks/two.png", paint[scene(2, 0, 1)[1]])
    save("queries/a.png", scene(1, 0)[0])
    assert segment("queries --out out") == 0
    with Image.open("out/a.png") as result:
        labels = np.array(result)
        save("fixed/a.png", result.convert(mode))
    examples = Examples(["images", "queries"], ["masks", "fixed"], in_order=False)
    assert examples.classes == Examples("images", "masks").classes and labels.any()
    np.testing.assert_array_equal(examples[2].annotation.label_map(), labels)
    assert segment("queries --out out --truth fixed") == 0
    assert json.loads(Path("out/summary.json").read_bytes())["truth"]["mIoU"] == 100


def test_the_tables_cover_the_whole_folder(segment, capsys):
    for number, name in enumerate(["first/a", "first/b", "first/c", "second/d"], 1):
        save(f"{name}.png", scene(1, *[0] * number)[0])
    assert segment("first --out out") == 0
    Path("out/a.png").unlink(), Path("first/b.png").unlink()
    assert segment(f"second --out out {ALL}") == 0
    assert [row["file"][-5] for row in table("out/objects.csv")] == ["b", "c", "d"]
    said = capsys.readouterr().out
    assert "first/a.png (it was deleted)" in said and "changed or gone): b" in said


def test_a_run_that_dies_while_it_exports_ends_with_the_same_files(segment, labels, monkeypatch):
    def contents(folder):
        files = (path for path in Path(folder).rglob("*") if path.is_file())
        return {p.relative_to(folder): p.read_bytes() for p in files if p.name != ".mmfewshot_ext"}

    save("queries/a.png", picture(labels)), save("queries/b.tif", scene(1)[0])
    moments = copies_at_each_write(monkeypatch, "out", lambda: segment(f"queries --out out {ALL}"))
    assert len(moments) == 23
    for folder in moments:
        assert segment(f"queries --out {folder} {ALL}") == 0
        assert contents(folder) == contents("out")
