"""What a second run makes of the first one's results, and which files count as queries."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
from colour_models import save, scene, write_config
from support import command

from mmfewshot_ext.apis import FewShotSegInferencer
from mmfewshot_ext.labelling.segment.saved_images import SavedImages


@pytest.fixture
def classify(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save("project/classes/red/a.png", scene(1)[0]), save("project/classes/green/b.png", scene(2)[0])
    config = write_config(tmp_path, "classify")
    options = "--support", "project/classes", "--out", "out.csv", "--model", config
    return lambda line: command("classify", *line.split(), *options)


def listed(table="out/images.csv"):
    rows = csv.DictReader(Path(table).read_text().splitlines())
    return list(dict.fromkeys(row["file"] for row in rows))


def contents(folder="."):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def save_queries(*names):
    for name in names:
        save(name, scene(1, 0)[0])


def counted():
    return json.loads(Path("out/summary.json").read_bytes())["totals"]["1"]["count"]


@pytest.mark.parametrize("option", ["", "--overwrite"])
def test_a_renamed_or_deleted_query_stops_counting_and_keeps_its_files(segment, capsys, option):
    save_queries("q/a.png", "q/b.png", "q/day/c.png")
    assert segment("q --out out --export coco") == 0
    Path("q/b.png").rename("q/new.png"), shutil.rmtree("q/day")
    for _ in range(2):
        capsys.readouterr()
        assert segment(f"q --out out --export coco {option}") == 0
        assert listed() == listed("out/objects.csv") == ["q/a.png", "q/new.png"] and counted() == 2
        assert len(json.loads(Path("out/export/coco.json").read_bytes())["images"]) == 2
        assert "no longer count 2 images" in capsys.readouterr().out
        assert Path("out/b.png").exists() and Path("out/vis/day/c.jpg").exists()
    Path("q/new.png").rename("q/b.png")
    assert segment("q --out out") == 0
    assert listed() == ["q/a.png", "q/b.png"] and "Kept 2 " in capsys.readouterr().out


def test_a_link_that_is_removed_stops_counting(segment):
    save_queries("q/a.png", "store/b.png")
    Path("q/b.png").symlink_to("../store/b.png")
    assert segment("q --out out") == 0
    Path("q/b.png").unlink()
    assert segment("q --out out") == 0 and listed() == ["q/a.png"]


def test_other_folders_count_and_are_named_until_overwritten(segment, capsys):
    save_queries("first/a.png", "second/b.png")
    assert segment("first --out out") == 0 and "earlier runs" not in capsys.readouterr().out
    assert segment("second --out out") == 0 and counted() == 2
    assert "also count 1 image of earlier runs" in capsys.readouterr().out
    assert segment("second --out out --overwrite") == 0
    assert listed() == ["second/b.png"] and counted() == 1 and Path("out/a.png").exists()


def test_classify_keeps_the_table_that_had_the_rows_of_gone_images(classify, capsys):
    save_queries("q/a.png", "q/b.png", "other/c.png")
    assert classify("other") == 0 and classify("q") == 0
    assert "also count 1 image of earlier runs" in capsys.readouterr().out
    before = Path("out.csv").read_bytes()
    Path("q/b.png").unlink(), save("q/new.png", scene(2)[0])
    Path("out.earlier-1.csv").write_text("mine")
    assert classify("q") == 0 and "as it was: out.earlier-2.csv" in capsys.readouterr().out
    assert classify("q") == 0 and listed("out.csv") == ["other/c.png", "q/a.png", "q/new.png"]
    copies = [path.read_bytes() for path in sorted(Path().glob("out.earlier*"))]
    assert copies == [b"mine", before]


@pytest.mark.parametrize("option", ["", "--overwrite"])
def test_a_run_with_no_result_changes_nothing(segment, classify, option):
    Path("q").mkdir()
    for name in "uv":
        tifffile.imwrite(f"q/{name}.tif", np.array(scene(1, 0)[0], np.uint16) * 9)
    assert segment("q --out out --export yolo") == 0 and classify("q") == 0
    before = contents()
    assert segment(f"q --out out --bands 4 3 2 {option}") == 1
    assert classify(f"q --bands 4 3 2 {option}") == 1 and contents() == before


def test_corrected_exports_keep_what_they_need(segment, capsys):
    save_queries("q/x.tif", "q/y.tif")
    assert segment("q --out out --export coco labelme yolo") == 0
    corrected = Path("out/export/labelme/x.json"), Path("out/export/yolo/labels/x.txt")
    for path in corrected:
        path.write_text(path.read_text() + "\n")
    expected = contents("out/export")
    del expected[Path("out/export/coco.json")]
    for is_first in True, False:
        capsys.readouterr()
        assert segment("q --out out --pixel-size 2") == 0 and contents("out/export") == expected
        said = capsys.readouterr().out
        assert "Kept export/labelme" in said and "Kept export/yolo" in said
        assert ("Removed export/coco.json" in said) == is_first
    for path in corrected:
        path.unlink()
    assert segment("q --out out") == 0 and not contents("out/export")


def test_a_corrected_export_of_a_gone_image_keeps_its_picture(segment):
    save_queries("q/x.tif", "q/y.tif", "q/z.tif")
    assert segment("q --out out --export yolo") == 0
    Path("out/export/yolo/labels/x.txt").write_text("")
    Path("q/x.tif").unlink(), Path("q/y.tif").unlink()
    assert segment("q --out out --export yolo") == 0
    for folder in "images", "labels":
        assert {path.stem for path in Path("out/export/yolo", folder).iterdir()} == {"x", "z"}


def test_a_corrected_export_of_another_folder_stops_the_run_before_it_starts(segment, capsys):
    save_queries("first/a.png", "second/b.png")
    assert segment("first --out out --export labelme") == 0
    Path("out/export/labelme/a.json").write_text("{}")
    before = contents()
    assert segment("second --out out --export labelme") == 1 and contents() == before
    assert "a.json would overwrite a file that was changed" in capsys.readouterr().err


def test_a_loop_measures_no_label_map_again(segment, monkeypatch):
    inferencer, read, paths = FewShotSegInferencer(segment.config), SavedImages.read, []
    monkeypatch.setattr(SavedImages, "read", lambda *given: paths.append(given[1]) or read(*given))
    support = inferencer.encode_support("images", "masks")
    for width in 1, 2, 3:
        inferencer(save(f"q/{width}.png", scene(*[1] * width)[0]), support, out_dir="out")
    assert not paths and len(listed("out/objects.csv")) == 3
    inferencer("q/3.png", support, out_dir="out", pixel_size=2)
    rows = csv.DictReader(Path("out/objects.csv").read_text().splitlines())
    assert [float(row["area"]) for row in rows] == [4 * 384 * width for width in (1, 2, 3)]


EXAMPLES = ["p/examples/one.png", "p/examples/two.png"]


@pytest.mark.parametrize(
    "queries, support, expected",
    [
        ("p", "p/examples", ["p/z.png"]),
        ("p", " ".join(EXAMPLES), ["p/z.png"]),
        ("p p/examples", "p/examples", ["p/z.png", *EXAMPLES]),
        ("p/examples", "p/examples", EXAMPLES),
        ("p", "p/examples/one.png", ["p/z.png", *EXAMPLES]),
    ],
)
def test_masks_and_examples_under_the_queries(segment, capsys, queries, support, expected):
    shutil.copytree("images", "p/examples"), shutil.copytree("masks", "p/masks")
    save_queries("p/z.png")
    save("p/truth/z.png", scene(1, 0)[1]), save("p/truth/spare.png", scene(1)[1])
    truth = "--truth p/truth" * ("p/z.png" in expected)
    assert segment(f"{queries} --support {support} --masks p/masks {truth} --out out") == 0
    assert listed() == expected
    said = capsys.readouterr().out
    assert ("Left out 2 of the queries (examples;" in said) == (len(expected) == 1)
    for reason in "the examples' masks", "true masks":
        assert (f"Left out 2 of the queries ({reason})" in said) == bool(truth)


def test_one_folder_of_images_and_masks_as_queries_and_examples(segment):
    for name, labels in ("a", (0, 1)), ("day/b", (1, 0)):
        save(f"p/{name}.png", scene(*labels)[0]), save(f"p/{name}_mask.png", scene(*labels)[1])
    assert segment("p --support p --masks p --out out") == 0
    assert listed() == ["p/a.png", "p/day/b.png"]


def test_masks_alone_are_no_queries(segment, capsys):
    assert segment("masks --out out") == 1 and "No queries are left" in capsys.readouterr().err


def test_class_folders_under_the_queries(classify, capsys):
    save_queries("project/z.png", "project/truth/red/z.png")
    assert classify("project --truth project/truth") == 0
    assert listed("out.csv") == ["project/z.png"]
    said = capsys.readouterr().out
    assert "2 of the queries (examples;" in said and "1 of the queries (given as --truth;" in said
    assert classify("project/classes --overwrite") == 0 and len(listed("out.csv")) == 2


def test_a_run_says_when_it_changes_the_unit_of_earlier_rows(segment, capsys):
    save_queries("q/a.png", "b.png")
    for line, says in [("q --pixel-size 0.5", False), ("b.png", True), ("b.png", False)]:
        assert segment(f"{line} --out out") == 0
        assert ("from --pixel-size 0.5 to pixels" in capsys.readouterr().out) == says
