import csv
import json
from pathlib import Path

import pytest
from colour_models import interrupt_call, save, scene, write_config
from support import command

from mmfewshot_ext.models.classifiers import FewShotClassifier


@pytest.fixture
def classify(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, label in ("007/a", 1), ("007/b", 1), ("=绿/a", 2), (".hidden/a", 2), ("stray", 3):
        save(f"examples/{name}.png", scene(label)[0])
    for name, label in ("a, b", 2), ("c", 1):
        save(f"queries/{name}.jpg", scene(label)[0])
    config = write_config(tmp_path, "classify")
    return lambda line: command("classify", *line.split(), "--model", config)


def test_csv_then_json_from_the_saved_support(classify):
    assert classify("queries --support examples --out a.csv --save-support saved") == 0
    assert list(csv.reader(Path("a.csv").read_text("utf-8-sig").splitlines())) == [
        ["file", "class", "score"],
        ["queries/a, b.jpg", "'=绿", "1.0"],
        ["queries/c.jpg", "'007", "1.0"],
    ]
    assert classify("queries --support saved --out new/a.JSON") == 0
    assert json.loads(Path("new/a.JSON").read_bytes()) == [
        {"file": "queries/a, b.jpg", "class": "=绿", "score": 1.0},
        {"file": "queries/c.jpg", "class": "007", "score": 1.0},
    ]


def test_an_unreadable_query_is_reported_and_the_rest_finished(classify, capsys):
    Path("queries/b.png").touch()
    assert classify("queries --support examples --out a.json") == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "queries/b.png" in line
    assert [row["class"] for row in json.loads(Path("a.json").read_bytes())] == ["=绿", "007"]


def read_rows(path):
    text = Path(path).read_text("utf-8-sig")
    return json.loads(text) if path.endswith("json") else list(csv.DictReader(text.splitlines()))


@pytest.mark.parametrize("out", ["a.csv", "a.json"])
def test_finished_rows_survive_and_the_run_goes_on(classify, monkeypatch, capsys, out):
    with monkeypatch.context() as patch:
        interrupt_call(patch, FewShotClassifier, "compare", 2)
        assert classify(f"queries --support examples --out {out}") == 130
    assert [row["file"] for row in read_rows(out)] == ["queries/a, b.jpg"]
    assert classify(f"queries --support examples --out {out}") == 0
    lines = capsys.readouterr().out
    assert "Kept 1 " in lines and "(not in a class folder): examples/stray.png" in lines
    assert classify(f"queries --support examples --out whole{out}") == 0
    assert Path(out).read_bytes() == Path(f"whole{out}").read_bytes()


def test_the_rows_of_other_images_stay_unless_overwritten(classify):
    save("more/stack.tif", scene(1)[0], save_all=True, append_images=[scene(2)[0]])
    for folder in "queries", "more":
        assert classify(f"{folder} --support examples --out a.csv") == 0
    assert [(row["class"], row["page"]) for row in read_rows("a.csv")] == [
        ("'=绿", ""),
        ("'007", ""),
        ("'007", "1"),
        ("'=绿", "2"),
    ]
    save("examples/blue/a.png", scene(3)[0])
    assert classify("more --support examples --out a.csv") == 1 and len(read_rows("a.csv")) == 4
    assert classify("more --support examples --out a.csv --overwrite") == 0
    assert len(read_rows("a.csv")) == 2


@pytest.mark.parametrize(
    "line, message",
    [
        ("queries --support examples --out a.txt", "must end in .csv or .json"),
        ("queries --support queries --out a.csv", "queries holds no folders"),
        ("queries --support gone --out a.csv", "gone does not exist"),
        ("queries --support other --out a.csv", "other/empty holds no images"),
        ("queries --support queries/c.jpg --out a.csv", "c.jpg is truncated, or is not a saved"),
        ("queries --support examples --out kept.csv --overwrite", "is not an earlier result"),
        ("queries --support examples --out kept.csv/a.csv", "is a file, not a folder"),
        ("queries kept.csv --support examples --out kept.csv", "would overwrite an input"),
    ],
)
def test_bad_input_gets_one_line(classify, capsys, line, message):
    Path("other/empty").mkdir(parents=True)
    save("other/full/a.png", scene(1)[0])
    Path("kept.csv").write_text("kept")
    assert classify(line) == 1
    (error,) = capsys.readouterr().err.splitlines()
    assert message in error
    assert Path("kept.csv").read_text() == "kept" and not Path("a.csv").exists()
