"""The self-check, --truth, --top-k and --sort-into of `classify`, and transductive heads."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
from colour_models import BLUE, GREEN, RED, interrupt_call, save, write_config
from PIL import Image
from scipy.stats import binomtest
from support import command, last_error

from mmfewshot_ext.apis import FewShotClsInferencer
from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.labelling.classify import sorting
from mmfewshot_ext.labelling.classify.check import verdict
from mmfewshot_ext.labelling.classify.confusion import Confusion

COLOURS = {"red": RED, "green": GREEN, "blue": BLUE}


def picture(colour, shade=0):
    return Image.fromarray(np.full((8, 8, 3), np.add(COLOURS[colour], shade), np.uint8))


def rows_of(path):
    return list(csv.DictReader(Path(path).read_text("utf-8-sig").splitlines()))


def files_in(folder):
    paths = [path for path in Path(folder).rglob("*") if path.is_file()]
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


@pytest.fixture
def config(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for colour in COLOURS:
        for shade in range(4):
            save(f"examples/{colour}/{shade}.png", picture(colour, shade))
    for name, colour, shade in ("a", "red", 10), ("b", "green", 11), ("day2/a", "red", 12):
        save(f"queries/{name}.png", picture(colour, shade))
    return write_config(tmp_path, "classify")


@pytest.fixture
def classify(config, capsys):
    """Runs the command, which must succeed, and returns what it printed."""

    def run(line, **options):
        assert command("classify", *line.split(), "--model", config, **options) == 0
        return capsys.readouterr().out

    return run


def test_the_self_check_is_printed_and_saved(classify):
    for support in "examples --save-support saved", "saved":
        said = classify(f"queries --out a.csv --support {support}")
        assert "12 of 12 examples (100 %)" in said and "That is good" in said
    assert "Self-check" not in classify("queries --out b.csv --support examples --no-check")


def test_the_self_check_names_a_mislabelled_example(classify):
    save("examples/red/odd.png", picture("blue", 9))
    said = classify("queries --out a.csv --support examples")
    assert "12 of 13 examples (92 %)" in said and "red taken for blue (1)" in said
    assert "examples/red/odd.png: it is labelled red, but looks more like blue" in said


def test_the_self_check_says_when_it_is_poor_or_cannot_check(classify):
    for place, colour in enumerate([*COLOURS] * 4):
        save(f"mixed/{place % 2}/{place}.png", picture(colour, place))
    assert "POOR, so do not rely" in classify("queries --out a.csv --support mixed")
    for colour in COLOURS:  # a copy is no second example
        save(f"single/{colour}/a.png", picture(colour))
        save(f"single/{colour}/copy.png", picture(colour))
    assert "cannot check with one example" in classify("queries --out b.csv --support single")
    save("single/red/b.png", picture("red", 5))
    assert "have one example: blue, green" in classify("queries --out c.csv --support single")


@pytest.mark.parametrize(
    ("right", "size", "word"),
    [
        (4, 4, "promising"),
        (12, 12, "good"),
        (22, 24, "promising"),
        (88, 96, "good"),
        (6, 8, "promising"),
        (24, 32, "fair"),
        (0, 4, "POOR"),
    ],
)
def test_the_verdict_allows_for_how_few_examples_there_are(right, size, word):
    counts = {(a, b): (right if a == b else size - right) // 2 for a in "xy" for b in "xy"}
    lines = verdict(Confusion(counts), {0: "x", 1: "y"})
    low, high = binomtest(right, size).proportion_ci(0.9, "wilson")
    assert f"That is {word}" in lines[1]
    assert f"expect {100 * low:.0f} to {100 * high:.0f} %" in lines[2]


def test_a_large_class_does_not_vouch_for_a_small_one():
    lines = verdict(Confusion({("x", "x"): 100, ("y", "y"): 2}), {0: "x", 1: "y"})
    assert "too few to be sure" in lines[1]


def test_top_k_lists_the_classes_in_order(classify, config):
    classify("queries --support examples --out a.csv --top-k 9")
    row = rows_of("a.csv")[0]
    assert list(row) == ["file", "class", "score", "class_2", "score_2", "class_3", "score_3"]
    assert [row["class"], row["class_2"], row["class_3"]] == ["red", "blue", "green"]
    classify("queries --support examples --out a.csv")  # the earlier rows must not be reused
    assert list(rows_of("a.csv")[0]) == ["file", "class", "score"]
    inferencer = FewShotClsInferencer(config)
    result = inferencer("queries/b.png", inferencer.encode_support("examples"), top_k=2)
    (prediction,) = result["predictions"]
    scores = [choice["score"] for choice in prediction["pred_top"]]
    assert scores == sorted(prediction["pred_scores"], reverse=True)[:2]
    assert result["check"]["accuracy"] == 100


def test_truth_scores_its_own_folders_without_the_examples(classify, config):
    save("truth/Red/0.png", picture("red", 20))
    save("truth/green/0.png", picture("red", 21))
    save("truth/green/1.png", picture("green", 22))
    save("truth/green/example.png", picture("green"))
    save("truth/pink/0.png", picture("red", 23))
    for _ in range(2):  # the second run reuses the rows
        said = classify("--support examples --truth truth --out a.csv")
        assert "Truth: 2 of 4 images (50 %)" in said and "green taken for red (1)" in said
        assert "pink: no examples" in said and "score): truth/green/example.png" in said
    assert [row["truth"] for row in rows_of("a.csv")] == ["red", "green", "green", "", "pink"]
    inferencer = FewShotClsInferencer(config)
    figures = inferencer("truth", inferencer.encode_support("examples"), truth="truth")["truth"]
    assert figures["accuracy"] == 50
    assert figures["classes"]["green"] == {"accuracy": 50, "images": 2}


def test_truth_finds_copies_and_names_but_never_guesses(classify):
    save("truth/red/renamed.png", picture("red", 10))
    save("truth/green/b.jpg", picture("green", 11))
    save("truth/blue/a.png", picture("blue", 30))  # two queries have this name
    said = classify("queries --support examples --truth truth --out a.json")
    rows = json.loads(Path("a.json").read_text())
    assert [row["truth"] for row in rows] == ["red", "green", None]
    assert "(no class in truth): queries/day2/a.png" in said
    assert "(not among the queries): truth/blue/a.png" in said


def test_sort_into_copies_and_never_replaces(classify):
    before = files_in("queries")
    Path("sorted/red").mkdir(parents=True)
    Path("sorted/red/a.png").write_bytes(b"mine")
    for _ in range(2):
        assert "sorted/red/a (2).png" in classify("queries --support examples --sort-into sorted")
        assert files_in("sorted") == {
            "red/a.png": b"mine",
            "red/a (2).png": before["a.png"],
            "red/day2/a.png": before["day2/a.png"],
            "green/b.png": before["b.png"],
        }
    assert files_in("queries") == before
    Path("examples/green").rename("examples/lime")
    save("examples/green/0.png", picture("blue", 30))
    said = classify("queries --support examples --sort-into sorted")
    assert "left in place: sorted/green/b.png" in said and Path("sorted/lime/b.png").exists()


def test_an_interrupted_copy_leaves_nothing(config, monkeypatch):
    interrupt_call(monkeypatch, sorting.shutil, "copyfileobj", 2)
    line = ["queries", "--support", "examples", "--sort-into", "sorted", "--model", config]
    assert command("classify", *line) == 130
    assert list(files_in("sorted")) == ["red/a.png"]


def test_any_label_stays_one_folder(config):
    inferencer, images = FewShotClsInferencer(config), [picture("red"), picture("green")]
    result = inferencer("queries", inferencer.encode_support(images, ["../r", 7]), sort_into="out")
    assert [Path(each["copy"]).parts[1] for each in result["predictions"]] == ["_._r", "7", "_._r"]
    with pytest.raises(FewShotError, match="would mix two classes"):
        inferencer("queries", inferencer.encode_support(images, ["a/b", "A_b"]), sort_into="out")
    with pytest.raises(FewShotError, match="would become labelled images"):
        inferencer("queries", inferencer.encode_support("examples"), sort_into="examples")


def test_a_transductive_head_gets_all_the_queries(classify, config):
    head = dict(model__head__type="LaplacianShotHead")
    assert "is transductive" in classify("queries --support examples --out a.json", **head)
    assert all(row["transductive"] for row in json.loads(Path("a.json").read_text()))
    save("queries/c.png", picture("blue", 7))
    assert "Kept" not in classify("queries --support examples --out a.json", **head)

    inferencer = FewShotClsInferencer(config, cfg_options={"model.head.type": "TIMHead"})
    sizes = []
    support = inferencer.encode_support("examples")
    inferencer.model.head.register_forward_hook(lambda *call: sizes.append(len(call[2])))
    Path("queries/broken.png").touch()
    classes = [each.get("pred_class") for each in inferencer.stream("queries", support)]
    assert sizes == [4] and classes == ["red", "green", None, "blue", "red"]


@pytest.mark.parametrize(
    "line, message",
    [
        ("queries --top-k 0", "--top-k must be a whole number from 1"),
        ("queries --allow-none", "works on DINOv2's features only"),
        ("queries --sort-into queries/sorted", "would become queries of the next run"),
        ("queries --sort-into examples", "would become labelled images"),
        ("queries --sort-into stack.tif", "is a file, not a folder"),
        ("stack.tif --sort-into sorted", "stack.tif is not one"),
        ("queries --truth gone", "gone is not a folder of class folders"),
        ("queries --truth examples", "None of the queries is in the class folders"),
        ("--truth examples", "is also an example"),
        ("queries --truth twice", "has more than one true class"),
        ("twice --truth twice", "(x, y) are not those of the examples"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(config, capsys, line, message):
    save("stack.tif", picture("red"), save_all=True, append_images=[picture("blue")])
    for name in "xy":
        save(f"twice/{name}/a.png", picture("red", 10))
    before = files_in(".")
    words = [*line.split(), "--support", "examples", "--out", "a.csv", "--model", config]
    assert command("classify", *words) == 1
    assert message in last_error(capsys) and files_in(".") == before
