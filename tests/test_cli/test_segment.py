import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from colour_models import save, scene, write_config
from PIL import Image
from support import command

EXAMPLES = "--support", "images", "--masks", "masks"


@pytest.fixture
def segment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, labels in ("One", (0, 1, 2)), ("二", (1, 0)):
        save(f"images/{name}.bmp", scene(*labels)[0])
        save(f"masks/{name.upper()}.png", scene(*labels)[1])
    save("queries/a.png", scene(2, 3, 1)[0])
    Path("queries/notes.txt").touch()
    config = write_config(tmp_path, "segment")
    return lambda *arguments: command("segment", *arguments, "--model", config)


def stripes(path):
    with Image.open(path) as image:
        assert image.mode == "P"
        return np.asarray(image)[12, 8::16].tolist()


def files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_label_maps_overlays_and_summary(segment):
    exif = Image.Exif()
    exif[0x0112] = 6
    photo = scene(1, 0)[0].resize((1600, 1200), Image.NEAREST)
    save("queries/b.JPG", photo.transpose(Image.ROTATE_90), exif=exif)
    for _ in range(2):  # earlier results may be replaced
        assert segment("queries", *EXAMPLES, "--classes", "red", "绿", "--out", "out") == 0
    assert stripes("out/a.png") == [2, 0, 1]
    with Image.open("out/b.png") as labels, Image.open("out/vis/b.jpg") as overlay:
        assert (labels.size, overlay.size) == ((1600, 1200), (1024, 768))
        assert [labels.getpixel((x, 600)) for x in (750, 850)] == [1, 0]
    summary = json.loads(Path("out/summary.json").read_bytes())
    assert [(each["label"], each["name"]) for each in summary["classes"]] == [(1, "red"), (2, "绿")]
    first, second = summary["images"]
    assert (first["file"], first["areas"]) == ("queries/a.png", {"red": 384, "绿": 384})
    assert second["confidences"]["绿"] < 0.5 < second["confidences"]["red"]


def test_a_saved_support_boxes_and_a_threshold(segment):
    Path("boxes.csv").write_text("file,class,x1,y1,x2,y2\none.bmp,green,32,0,48,24\n")
    assert (
        segment("--support", "images/One.bmp", "--boxes", "boxes.csv", "--save-support", "s") == 0
    )
    assert segment("queries", "--support", "s", "--out", "out", "--no-vis") == 0
    assert stripes("out/a.png") == [1, 0, 0] and not Path("out/vis").exists()
    assert segment("queries", "--support", "s", "--out", "out", "--threshold", 0.9) == 0
    assert stripes("out/a.png") == [0, 0, 0]


@pytest.mark.parametrize(
    "classes, expected", [(["2=green"], [2, 0, 0]), (["1=a,2=b"], [2, 0, 1]), (["a,b"], [2, 0, 1])]
)
def test_classes(segment, classes, expected):
    assert segment("queries", *EXAMPLES, "--classes", *classes, "--out", "out") == 0
    assert stripes("out/a.png") == expected


def test_queries_with_one_stem_share_no_output(segment):
    for name, label in ("more/A.bmp", 1), ("more/a-2.png", 2), ("more/a.tif", 0):
        save(name, scene(label)[0])
    assert segment("queries", "more", "queries/a.png", *EXAMPLES, "--out", "out") == 0
    rows = json.loads(Path("out/summary.json").read_bytes())["images"]
    assert [(row["file"], row["mask"], stripes(f"out/{row['mask']}")) for row in rows] == [
        ("queries/a.png", "a.png", [2, 0, 1]),
        ("more/A.bmp", "A-3.png", [1]),
        ("more/a-2.png", "a-2.png", [2]),
        ("more/a.tif", "a-4.png", [0]),
    ]


def test_an_unreadable_query_is_reported_and_the_rest_finished(segment, capsys):
    Path("queries/0.jpg").write_text("no image")
    assert segment("queries", "gone.jpg", *EXAMPLES, "--out", "out", "--batch-size", 2) == 1
    first, second = capsys.readouterr().err.splitlines()
    assert "queries/0.jpg" in first and "gone.jpg" in second
    assert stripes("out/a.png") == [2, 0, 1]


@pytest.mark.parametrize(
    "arguments, message",
    [
        ("queries --out queries", "queries/a.png would overwrite an input"),
        ("more/ONE.jpg --out masks", "masks/ONE.png would overwrite an input"),
        ("queries --out truth", "truth/a.png would overwrite a file that is not an earlier"),
        ("more/vis --out more", "more/vis/c.jpg would overwrite an input"),
        ("queries --out queries/a.png", "is a file, not a folder"),
        ("queries --out out --save-support images/One.bmp", "would overwrite an input"),
        ("queries --out out --support more/c.jpg", "more/c.jpg has no mask"),
        ("queries --out out --support more/a.jpg --masks truth", "48x24, but more/a.jpg is 16x24"),
        ("queries --out out --classes a b c", "class c has no pixels in masks/ONE.png"),
        ("queries --out out --classes 1=a b", "a value of its own"),
        ("queries --out out --threshold 50", "from 0 to 1"),
        ("queries", "--out"),
        ("--out out", "No queries"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(segment, capsys, arguments, message):
    for name in "ONE", "a", "c", "vis/c":
        save(f"more/{name}.jpg", scene(1)[0])
    save("truth/a.png", scene(2, 0, 1)[1])
    before = files()
    assert segment(*arguments.split(), *EXAMPLES) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line and files() == before


def test_help_imports_nothing_heavy():
    line = [sys.executable, "-X", "importtime", "-m", "mmfewshot_ext.cli", "segment", "--help"]
    done = subprocess.run(line, capture_output=True, text=True, check=True)
    imported = {row.split()[-1] for row in done.stderr.splitlines()}
    assert "--masks" in done.stdout and imported.isdisjoint({"torch", "numpy", "mmengine"})
