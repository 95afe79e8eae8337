import csv
import json
from pathlib import Path

import pytest
from colour_models import save, scene, write_config
from support import command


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


@pytest.mark.parametrize(
    "line, message",
    [
        ("queries --support examples --out a.txt", "must end in .csv or .json"),
        ("queries --support queries --out a.csv", "queries holds no folders"),
        ("queries --support gone --out a.csv", "gone does not exist"),
        ("queries --support other --out a.csv", "other/empty holds no images"),
        ("queries --support queries/c.jpg --out a.csv", "c.jpg is truncated, or is not a saved"),
        ("queries kept.csv --support examples --out kept.csv", "would overwrite an input"),
    ],
)
def test_bad_input_gets_one_line(classify, capsys, line, message):
    Path("other/empty").mkdir(parents=True)
    Path("kept.csv").write_text("kept")
    assert classify(line) == 1
    (error,) = capsys.readouterr().err.splitlines()
    assert message in error
    assert Path("kept.csv").read_text() == "kept" and not Path("a.csv").exists()
