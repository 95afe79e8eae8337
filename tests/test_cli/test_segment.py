import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
from colour_models import (
    ColourSegmentor,
    copies_at_each_write,
    interrupt_call,
    save,
    scene,
    write_config,
)
from PIL import Image
from support import command, real_data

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
        ("queries --out queries/a.png/deeper", "is a file, not a folder"),
        ("queries --out mine", "mine/summary.json would overwrite a file that is not an earlier"),
        ("more/c.jpg --out more", "more/vis/c.jpg would overwrite a file that is not an earlier"),
        ("queries --out out --save-support queries/notes.txt", "that is not a saved support"),
        ("queries --out out --bands 0", "--bands takes one to three"),
        ("queries --out out --save-support images/One.bmp", "would overwrite an input"),
        ("queries --out out --support more/c.jpg", "more/c.jpg has no mask"),
        ("queries --out out --support more/a.jpg --masks truth", "48x24, but more/a.jpg is 16x24"),
        ("queries --out out --classes a b c", "masks/二.png, the class c has no pixels"),
        ("queries --out out --classes 1=a b", "a value of its own"),
        ("queries --out out --threshold 50", "from 0 to 1"),
        ("gone.jpg queries/notes.txt --out out", "gone.jpg does not exist. The other 1 queries"),
        ("queries", "--out"),
        ("--out out", "No queries"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(segment, capsys, arguments, message):
    for name in "ONE", "a", "c", "vis/c":
        save(f"more/{name}.jpg", scene(1)[0])
    save("truth/a.png", scene(2, 0, 1)[1])
    Path("mine").mkdir()
    Path("mine/summary.json").write_text('{"mine": 1}')
    before = files()
    assert segment(*arguments.split(), *EXAMPLES) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line and files() == before


def summary(folder="out"):
    return json.loads(Path(folder, "summary.json").read_bytes())


def assert_agrees_with_its_summary(folder="out"):
    """The summary lists every mask in the folder, with the areas that the mask has."""
    about = summary(folder)
    rows = {Path(folder, row["mask"]): row for row in about["images"] if "mask" in row}
    assert set(rows) == set(Path(folder).rglob("*.png"))
    assert len(rows) == len(list(Path(folder).rglob("*.jpg")))
    for path, row in rows.items():
        with Image.open(path) as image:
            areas = image.histogram()
        assert row["areas"] == {each["name"]: areas[each["label"]] for each in about["classes"]}
    return list(rows.values())


def test_sub_folders_and_stacks_are_mirrored_and_the_rest_is_counted(segment, capsys):
    save("queries/day2/a.png", scene(1)[0])
    save("queries/day2.tif", scene(1)[0], save_all=True, append_images=[scene(2)[0]])
    for again in False, True:  # the first run's results lie among the queries, and are none
        assert segment("queries", *EXAMPLES, "--out", "queries/out") == 0
        rows = assert_agrees_with_its_summary("queries/out")
        assert [(row["file"], row.get("page"), row["mask"]) for row in rows] == [
            ("queries/a.png", None, "a.png"),
            ("queries/day2.tif", 1, "day2-2/00001.png"),
            ("queries/day2.tif", 2, "day2-2/00002.png"),
            ("queries/day2/a.png", None, "day2/a.png"),
        ]
        lines = capsys.readouterr().out.splitlines()
        assert "Labels: 1 = 1 (value 1), 2 = 2 (value 2)" in lines
        assert lines[-2 - again].startswith("Left out 1 of the queries (not a kind of image")
        assert lines[-1] == "Segmented 4 of 4 images: queries/out"
    assert stripes("queries/out/day2-2/00002.png") == [2]


def test_instances_and_an_example_that_is_too_small(segment, capsys):
    speck = np.zeros((640, 640), np.uint16)
    speck[3, 3:6] = 900
    save("masks/speck.png", speck), save("images/speck.png", speck.astype(np.uint8))
    assert segment("queries", *EXAMPLES, "--instances", "--classes", "cell", "--out", "out") == 0
    assert [each["name"] for each in summary()["classes"]] == ["cell"]
    line = "Left out 1 of the examples (cell is too small to use there): images/speck.png"
    assert line in capsys.readouterr().out.splitlines()


def test_bands_are_saved_with_the_support(segment):
    tifffile.imwrite("many.tif", np.dstack([scene(2, 3, 1)[0]] * 2), planarconfig="contig")
    assert segment("many.tif", *EXAMPLES, "--out", "out") == 1
    assert segment(*EXAMPLES, "--bands", 4, 5, 6, "--save-support", "s") == 0
    assert segment("many.tif", "--support", "s", "--out", "out") == 0
    assert stripes("out/many.png") == [2, 0, 1]


def test_a_second_folder_never_replaces_the_first_unasked(segment, capsys):
    save("other/b.png", scene(1)[0]), save("twin/a.jpg", scene(2)[0])
    assert segment("queries", *EXAMPLES, "--out", "out") == 0
    assert segment("other", *EXAMPLES, "--out", "out") == 0
    assert [row["mask"] for row in assert_agrees_with_its_summary()] == ["a.png", "b.png"]
    before = files()
    for arguments in ["twin"], ["other", "--threshold", 0.9]:
        assert segment(*arguments, *EXAMPLES, "--out", "out") == 1
        assert "--overwrite" in capsys.readouterr().err and files() == before
    assert segment("twin", *EXAMPLES, "--out", "out", "--overwrite") == 0
    assert [row["file"] for row in summary()["images"]] == ["twin/a.jpg"]
    assert (stripes("out/a.png"), stripes("out/b.png")) == ([2], [1])
    assert segment("other", "--threshold", 0.9, *EXAMPLES, "--out", "out", "--overwrite") == 0
    assert [row["mask"] for row in assert_agrees_with_its_summary()] == ["b.png"]


def test_a_changed_or_deleted_file_is_segmented_again(segment, capsys):
    save("queries/b.png", scene(1)[0]), save("queries/c.png", scene(1)[0])
    assert segment("queries", *EXAMPLES, "--out", "out") == 0
    save("queries/a.png", scene(1, 2)[0]), Path("out/b.png").unlink()
    assert segment("queries", *EXAMPLES, "--out", "out") == 0
    assert "Kept 1 results" in capsys.readouterr().out
    assert stripes("out/a.png") == [1, 2] and len(assert_agrees_with_its_summary()) == 3


def test_a_run_that_dies_at_any_write_goes_on_to_the_same_results(segment, monkeypatch, capsys):
    for name in "bc":
        save(f"queries/{name}.png", scene(1, 2)[0])
    assert segment("queries", *EXAMPLES, "--classes", "2=old", "--out", "out") == 0
    moments = copies_at_each_write(
        monkeypatch, "out", lambda: segment("queries", *EXAMPLES, "--out", "out")
    )
    expected = Path("out/summary.json").read_bytes()
    assert len(moments) == 18 and summary()["finished"]
    assert all("old" in row["areas"] for row in assert_agrees_with_its_summary(moments[0]))
    for folder in moments[1:]:
        rows, done = summary(folder)["images"], len(list(Path(folder).glob("*.png")))
        assert not summary(folder)["finished"] and all("old" not in r["areas"] for r in rows)
        assert all(Path(folder, row["mask"]).exists() for row in rows) and done - len(rows) <= 1
        capsys.readouterr()
        assert segment("queries", *EXAMPLES, "--out", folder) == 0
        assert (f"Kept {done} " in capsys.readouterr().out) == (done > 0)
        assert Path(folder, "summary.json").read_bytes() == expected
        assert assert_agrees_with_its_summary(folder) and not list(Path(folder).rglob("*.partial"))


def test_ctrl_c_leaves_a_true_summary(segment, monkeypatch, capsys):
    for name in "bcd":
        save(f"queries/{name}.png", scene(1, 2)[0])
    with monkeypatch.context() as patch:
        interrupt_call(patch, ColourSegmentor, "predict", 3)
        assert segment("queries", *EXAMPLES, "--out", "out", "--no-check") == 130
    assert len(capsys.readouterr().err.splitlines()) == 1
    assert len(assert_agrees_with_its_summary()) == 2 and not summary()["finished"]
    assert segment("queries", *EXAMPLES, "--out", "out") == 0
    assert "Kept 2 " in capsys.readouterr().out and len(assert_agrees_with_its_summary()) == 4


@pytest.mark.parametrize(
    "folder, images, masks, classes",
    [
        ("labelme_polygons", ".", ".", 6),
        ("labelme_all_shapes", ".", ".", 7),
        ("yolo", "valid/images", "data.yaml", 1),
        ("yolo", ".", ".", 1),
        ("voc_xml", "JPEGImages", "Annotations", 2),
        ("cvat_coco", "images", "annotations", 10),
        ("palette_and_rgb", "images", "masks", 6),
    ],
)
def test_real_exports(segment, folder, images, masks, classes):
    root = real_data("exports", folder)
    options = "--support", root / images, "--masks", root / masks, "--out", "out"
    assert (
        segment("queries", *options, "--cfg-options", "test_dataloader.dataset.pipeline.0.size=256")
        == 0
    )
    assert len(summary()["classes"]) == classes


def test_help_imports_nothing_heavy():
    line = [sys.executable, "-X", "importtime", "-m", "mmfewshot_ext.cli", "segment", "--help"]
    done = subprocess.run(line, capture_output=True, text=True, check=True)
    imported = {row.split()[-1] for row in done.stderr.splitlines()}
    assert "--masks" in done.stdout and imported.isdisjoint({"torch", "numpy", "mmengine"})
