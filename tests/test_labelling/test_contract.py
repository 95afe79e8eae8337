"""What both tasks promise, for paths, PIL images and arrays alike."""

import contextlib
import itertools
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from colour_models import save
from hypothesis import given
from hypothesis import strategies as st
from labelling_tasks import COLOURS, files_in, picture
from PIL import Image

from mmfewshot_ext.apis import LeftOutWarning, Support
from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.labelling.folds import choose_folds

KINDS = ["path", "PIL image", "array"]
NUMBERS = itertools.count()


def given_as(kind, image):
    if kind == "path":
        return save(f"given/{next(NUMBERS)}.png", image)
    return image if kind == "PIL image" else np.asarray(image.convert("RGB"))[..., ::-1]


def save_queries(folder="q"):
    """Returns the rows that they should get."""
    names = {"a.png": "red", "b.png": "green", "day1/c.png": "red"}
    for shade, (name, colour) in enumerate(names.items(), 10):
        save(f"{folder}/{name}", picture(colour, shade))
    return rows_in(folder)


def rows_in(folder):
    def colour(path):
        with Image.open(path) as image:
            return list(COLOURS)[np.argmax(image.getpixel((0, 0)))]

    return sorted((str(path), colour(path)) for path in Path(folder).rglob("*.png"))


def all_reused(results):
    return all(is_reused for _, is_reused in results)


@pytest.mark.parametrize("kind", KINDS)
def test_two_images_of_the_same_bytes_are_two_and_come_back_once(task, kind):
    images = [picture("red", 9), picture("green", 9), picture("red", 9)]
    queries = [given_as(kind, image) for image in images]
    assert [is_reused for _, is_reused in task.stream(queries)] == [False] * 3
    assert all_reused(task.stream(queries))
    assert sorted(colour for _, colour in task.counted()) == ["green", "red", "red"]


@pytest.mark.parametrize("example_kind, query_kind", list(itertools.product(KINDS, KINDS)))
def test_an_example_never_counts_in_a_score(task, example_kind, query_kind):
    task.encode([given_as(example_kind, picture(c)) for c in COLOURS], list(COLOURS)).save("saved")
    queries = [given_as(query_kind, image) for image in (picture("red"), picture("green", 9))]
    assert task.score(queries, list(COLOURS), Support.load("saved")) == 1


@pytest.mark.parametrize("kind", KINDS)
def test_copies_of_an_example_do_not_check_each_other(task, kind):
    colours = [*COLOURS] * 2
    assert not task.is_checked(task.encode([given_as(kind, picture(c)) for c in colours], colours))
    assert task.is_checked(task.support)


def test_palette_images_differ_by_their_colours(task):
    red, green = (picture(colour).quantize() for colour in COLOURS)
    assert np.array_equal(red, green)
    task.stream([red])
    if task.name == "segment":  # as for any other image that would take the name of a result
        with pytest.raises(FewShotError, match="results of other images"):
            task.stream([green])
    assert task.stream([green], overwrite=task.name == "segment") == [("inputs[0]", False)]
    assert ("inputs[0]", "green") in task.counted()


@given(st.lists(st.tuples(st.integers(0, 9), st.sets(st.integers(1, 3), max_size=2))), st.randoms())
def test_folds_hold_each_image_once_in_any_order_and_never_all_of_a_class(examples, random):
    def images_by_fold():
        folds = choose_folds([own for _, own in examples], [str(image) for image, _ in examples])
        assert not folds or sorted(itertools.chain(*folds)) == list(range(len(examples)))
        return [{examples[place][0] for place in fold} for fold in folds]

    folds = images_by_fold()
    random.shuffle(examples)
    assert images_by_fold() == folds and len(folds) <= 5 and all(folds)
    assert sum(map(len, folds)) == len(set().union(*folds))
    for label in 1, 2, 3:
        showing = {image for image, own in examples if label in own}
        assert len(showing) < 2 or sum(bool(showing & fold) for fold in folds) > 1


@pytest.mark.parametrize("old, new", [("q", "r"), ("q/day1", "q/day2"), ("q/a.png", "q/z.png")])
def test_renamed_queries_keep_their_results_and_count_once(task, old, new):
    save_queries()
    task.stream("q")
    Path(old).rename(new)
    assert all_reused(task.stream(new[0])) and task.counted() == rows_in(new[0])
    assert not list(Path().rglob("*earlier*"))


def test_a_renamed_folder_in_which_an_image_changed(task):
    save_queries()
    task.stream("q")
    Path("q").rename("r"), save("r/a.png", picture("green", 20))
    assert dict(task.stream("r")) == {"r/a.png": False, "r/b.png": True, "r/day1/c.png": True}
    assert task.counted() == rows_in("r")


def test_an_output_that_was_moved_goes_on(task, monkeypatch):
    save_queries()
    task.stream("q")
    shutil.move("out", "deeper/out"), monkeypatch.chdir("deeper")
    assert all_reused(task.stream("../q")) and task.counted() == rows_in("../q")


def test_files_that_swap_names_swap_results_whatever_their_size_and_time(task):
    for name, colour in zip("ab", COLOURS, strict=True):
        os.utime(save(f"q/{name}.bmp", picture(colour, 9)), (0, 0))
    task.stream("q")
    for old, new in "at", "ba", "tb":
        Path(f"q/{old}.bmp").rename(f"q/{new}.bmp")
    task.stream("q")
    assert task.counted() == [("q/a.bmp", "green"), ("q/b.bmp", "red")]
    os.utime("q/a.bmp", (5, 5))
    assert all_reused(task.stream("q"))


def test_a_sub_folder_s_results_stay_where_they_are(task):
    rows = save_queries()
    task.stream("q")
    before = files_in("out").keys()
    assert all_reused(task.stream("q/day1"))
    assert files_in("out").keys() == before and task.counted() == rows


def test_a_file_counts_once_however_many_links_lead_to_it(task, capsys):
    rows = save_queries()
    Path("q/0_latest").symlink_to("day1"), Path("q/0.png").symlink_to("b.png")
    Path("q/hard.png").hardlink_to("q/a.png")
    Path("q/x").symlink_to("y"), Path("q/y").symlink_to("x")
    assert task.command("q") == 0 and task.counted() == rows
    said = capsys.readouterr().out
    assert "3 of the queries (the same file as" in said and "leads nowhere): q/x, q/y" in said
    Path("q/loop.png").symlink_to("loop.png")
    assert task.command("q") == 1 and task.counted() == rows
    assert "q/loop.png" in capsys.readouterr().err


def test_python_leaves_out_masks_and_examples_as_the_command_does(task):
    rows = save_queries("p/q")
    task.save_examples("p")
    if task.name == "classify":
        shutil.rmtree("p/masks")
    with pytest.warns(LeftOutWarning, match="4 of the queries"):
        results = task.stream("p", task.encode_folder("p"))
    assert sorted(file for file, _ in results) == [file for file, _ in rows]


def test_the_self_check_is_no_reason_to_label_again(task, capsys):
    rows = [*save_queries(), (str(save("r/d.png", picture("red", 30))), "red")]
    assert task.command("q") == 0 and task.command("r --no-check") == 0
    assert task.counted() == rows and "labelled again" not in capsys.readouterr().out
    save("examples/red/red0.png", picture("red", 5))
    assert task.command("q r") == 0 and "were labelled again" in capsys.readouterr().out


def test_a_folder_that_was_moved_into_another_and_edited(task):
    save_queries(), save("q/d.png", picture("red", 20))
    task.stream("q")
    Path("all").mkdir(), Path("q").rename("all/q")
    save("all/q/a.png", picture("green", 21)), Path("all/q/b.png").unlink()
    task.stream("all")
    assert task.counted() == rows_in("all")


def test_one_shared_image_does_not_make_a_folder_a_renamed_one(task):
    for day, colour in ("day1", "red"), ("day2", "green"):
        save(f"{day}/blank.png", picture("red", 9))
        save(f"{day}/1.png", picture(colour, 11)), save(f"{day}/2.png", picture(colour, 12))
    task.stream("day1")
    Path("day1").rename("archive")
    with contextlib.suppress(FewShotError):  # where day 2's label maps would replace day 1's
        task.stream("day2")
    assert {("day1/1.png", "red"), ("day1/2.png", "red")} < set(task.counted())


def test_a_renamed_image_frees_its_name(task):
    save_queries()
    task.stream("q")
    Path("q/a.png").rename("q/z.png"), task.stream("q")
    save("q/a.bmp", picture("green", 30)), task.stream("q")
    assert task.counted() == sorted([*rows_in("q"), ("q/a.bmp", "green")])


def test_a_page_and_an_image_never_share_a_result(task):
    save("q/cells.tif", picture("red", 9), save_all=True, append_images=[picture("red", 8)])
    task.stream("q")
    save("q/cells/00001.png", picture("green", 9)), task.stream("q")
    expected = [("q/cells.tif", "red")] * 2 + [("q/cells/00001.png", "green")]
    assert task.counted() == expected
    save("r/cells/00002.png", picture("green", 7))
    with contextlib.suppress(FewShotError):
        task.stream("r")
    assert task.counted()[:3] == expected


def test_a_program_gets_a_result_for_each_file_that_it_lists(task):
    save_queries()
    files = ["q/a.png", "q/b.png", "q/a.png"]
    for _ in range(2):
        assert [file for file, _ in task.stream(files)] == files and len(task.counted()) == 3
