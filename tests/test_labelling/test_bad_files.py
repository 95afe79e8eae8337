"""One bad file costs one result, and a stopped copy leaves nothing under an image's name."""

import errno
import json
import os
from pathlib import Path

import numpy as np
import pytest
from colour_models import ColourSegmentor, copies_at_each_write, save
from labelling_tasks import files_in, mask, picture
from support import command

from mmfewshot_ext.errors import FewShotError

only_segment = pytest.mark.parametrize("task", ["segment"], indirect=True)
only_classify = pytest.mark.parametrize("task", ["classify"], indirect=True)
ROWS = [("q/a.png", "red"), ("q/b.png", "red"), ("q/c.png", "red")]


@pytest.fixture(autouse=True)
def queries(task):
    for shade, (name, colour) in enumerate(ROWS, 10):
        save(name, picture(colour, shade))


@only_segment
@pytest.mark.parametrize("fault", ["size", "damaged image", "damaged annotation"])
def test_a_wrong_true_mask_costs_one_score(task, capsys, fault):
    save("truth/a.png", mask("red")), save("truth/c.png", mask("red"))
    if fault == "size":
        save("truth/b.png", np.ones((5, 5), np.uint8))
    else:
        Path("truth/b.png" if fault == "damaged image" else "truth/b.json").write_text("{")
    assert task.command("q --truth truth") == 1 and task.counted() == ROWS
    said = capsys.readouterr()
    assert said.err.startswith("error: q/b.png is not scored") and "truth/b." in said.err
    assert "mIoU 100.0 over 2 images" in said.out and "Segmented 3 of 3" in said.out


@only_segment
def test_a_query_that_vanishes_costs_only_its_picture_in_the_exports(task, capsys, monkeypatch):
    predict = ColourSegmentor.predict

    def predict_and_delete(*arguments):
        Path("q/a.png").unlink(missing_ok=True)
        return predict(*arguments)

    monkeypatch.setattr(ColourSegmentor, "predict", predict_and_delete)
    assert task.command("q --no-check --export coco labelme yolo") == 0 and task.counted() == ROWS
    assert "lack its image, which has changed or gone): a" in capsys.readouterr().out
    assert sorted(files_in("out/export/yolo/images")) == ["b.png", "c.png"]


@only_segment
def test_a_name_that_is_too_long_costs_one_result_or_one_export(task, capsys):
    long = str(save(f"q/{'a' * 251}.png", picture("green", 9)))
    save(f"q/{'a' * 251}.tif", picture("green", 8))  # whose results would need a number too
    assert task.command("q --export coco labelme") == 1
    assert task.counted() == sorted([*ROWS, (long, "green")])
    said = capsys.readouterr()
    assert ".tif is too long for its results" in said.err and "too long for an export" in said.out
    assert sorted(files_in("out/export/labelme")) == ["a.json", "b.json", "c.json"]


@only_classify
def test_more_truth_needs_no_more_of_the_model(task, capsys):
    save("truth/red/a.png", picture("red", 10))
    assert task.command("q --truth truth") == 0
    save("truth/green/b.png", picture("red", 11))
    assert task.command("q --truth truth --top-k 2") == 0
    said = capsys.readouterr().out
    assert "Kept 3 results" in said and "Truth: 1 of 2 images" in said
    rows = json.loads(Path(task.listing).read_bytes())
    assert [(row["truth"], row["class_2"]) for row in rows] == [
        (true_class, "green") for true_class in ("red", "green", None)
    ]


@only_classify
def test_a_kill_at_any_copy_leaves_no_image_that_is_not_whole(task, monkeypatch):
    def sort_into(folder):
        return task.inferencer("q", task.support, sort_into=folder) and 0

    moments = copies_at_each_write(monkeypatch, "sorted", lambda: sort_into("sorted"))
    assert len(moments) == 3
    for done, folder in enumerate(moments):
        assert len(list(Path(folder).rglob("*.png"))) == done
        sort_into(folder)
        assert files_in(folder) == {f"red/{name}": data for name, data in files_in("q").items()}


@only_classify
def test_two_runs_cannot_sort_into_one_folder_at_once(task):
    first = task.inferencer.stream("q", task.support, sort_into="sorted")
    next(first)
    with pytest.raises(FewShotError, match="Another run is writing"):
        task.inferencer("q", task.support, sort_into="sorted")
    assert len(list(first)) == 2 and len(files_in("sorted")) == 3


@only_classify
def test_copies_of_twins_and_of_a_name_that_is_too_long(task, capsys):
    for folder in "q", "r":
        (
            save(f"{folder}/a.png", picture("red", 10)),
            save(f"{folder}/{'a' * 251}.png", picture("red")),
        )
    for _ in range(2):
        assert task.command("q r --sort-into sorted") == 1
        assert os.strerror(errno.ENAMETOOLONG) in capsys.readouterr().err
        names = {name[:9] for name in files_in("sorted/red")}
        assert names == {"a.png", "a (2).png", "b.png", "c.png", "a" * 9}


@only_classify
def test_traceback_is_taken_at_the_end_of_any_command(task):
    with pytest.raises(FewShotError, match="gone"):
        command("convert", "bam", "gone", "b", "--fold", 0, "--traceback")


@only_classify
def test_each_row_keeps_the_truth_that_it_was_scored_with(task, capsys):
    save("t1/red/a.png", picture("red", 10)), save("t2/green/d.png", picture("red", 30))
    save("t1/red/b.png", picture("red", 11)), save("t1/green/b.png", picture("red", 11))
    assert task.command("q --truth t1") == 0
    assert "q/b.png has more than one true class" in capsys.readouterr().out
    assert task.command("t2 --truth t2") == 0
    rows = json.loads(Path(task.listing).read_bytes())
    assert [row["truth"] for row in rows] == ["red", None, None, "green"]
