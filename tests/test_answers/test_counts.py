"""What is counted: scores of objects, the user's own masks, least areas and maps of numbers."""

import csv
import json
from pathlib import Path

import numpy as np
import pytest
import tifffile
from colour_models import GREY, RED, save, scene
from PIL import Image

from mmfewshot_ext.apis import FewShotSegInferencer
from mmfewshot_ext.labelling.segment.object_scores import Counts, compare_objects


def table(name):
    return list(csv.DictReader(Path("out", name).read_text().splitlines()))


def summary():
    return json.loads(Path("out/summary.json").read_bytes())


def counts(file):
    return [(row["count"], row["given"]) for row in table("images.csv") if row["file"] == file]


def red_where(mask):
    return np.where(np.asarray(mask)[..., None] > 0, np.uint8(RED), np.uint8(GREY))


def test_right_merged_split_missed_and_ignored_objects():
    true = np.array([[1, 1, 2, 2, 3, 3, 0, 4, 4, 4, 4, 0, 5, 5, 0, 0, 0]])
    found = np.array([[1, 1, 2, 2, 2, 2, 0, 3, 3, 4, 4, 0, 0, 0, 0, 5, 6]])
    assert compare_objects(found, true, found == 6) == Counts(5, 5, 1, merges=1, splits=1, misses=1)


def test_good_pixels_with_wrong_counts_are_not_good(segment, capsys):
    for name, stripes in ("a", (1, 2, 3, 0)), ("b", (0, 3, 2, 1)), ("c", (1, 2, 0, 0)):
        save(f"{'q' if name == 'c' else 'ex'}/{name}.png", red_where(scene(*stripes)[1]))
        save(f"{'t' if name == 'c' else 'm'}/{name}.png", scene(*stripes)[1])
    assert segment("q --support ex --masks m --instances --truth t --out out --no-split") == 0
    said = capsys.readouterr().out
    assert "IoU 100, and an image's count is off by 50 %. That is poor" in said
    assert "Found 1 object where your masks have 2" in said and "Merged: 1," in said
    assert summary()["check"]["classes"]["object"]["objects"]["true"] == 6
    assert "good" not in said and 'id="check" class="poor"' in Path("out/report.html").read_text()


def test_an_example_gets_its_own_mask_and_objects_but_not_in_a_score(segment):
    save("ex/a.png", red_where(scene(1, 1, 1, 0, 0)[1])), save("m/a.png", scene(1, 2, 0, 0, 1)[1])
    assert segment("--support ex --masks m --instances --save-support s") == 0
    save("q/copy.bmp", Image.open("ex/a.png")), save("q/new.png", scene(1, 0)[0])
    save("t/copy.png", scene(1, 2, 0, 0, 1)[1])
    for _ in range(2):
        assert segment("q --support s --out out --truth t --export coco ids") == 0
        assert counts("q/copy.bmp") == [("2", "1")] and counts("q/new.png")[0][1] == "0"
        assert np.array_equal(Image.open("out/export/ids/copy.png"), scene(1, 2, 0, 0, 1)[1])
        assert summary()["truth"]["mIoU"] < 60 and summary()["given"] == ["q/copy.bmp"]


@pytest.mark.parametrize("kind", ["rectangle", "linestrip", "point", "strokes", "polygon"])
def test_only_outlines_are_a_full_label_and_lines_that_meet_are_one_object(segment, capsys, kind):
    save("ex/a.png", scene(1, 1, 1, 0)[0])
    if kind == "strokes":
        save(
            "m/a.png",
            np.pad([[1] * 40 + [0] * 24], ((10, 13), (0, 0)), constant_values=255).astype("u1"),
        )
    else:
        corners = [[[5, 8], [30, 8], [30, 16]], [[30, 16], [40, 8], [40, 16]]]
        length = {"rectangle": 2, "point": 1}.get(kind, 3)
        shapes = [
            dict(label="crack", points=each[::2][:length] if length < 3 else each, shape_type=kind)
            for each in corners
        ]
        Path("m").mkdir(), Path("m/a.json").write_text(json.dumps(dict(shapes=shapes)))
    assert segment("ex --support ex --masks m --out out --classes 1=crack") == 0
    assert counts("ex/a.png") == [("2", "1") if kind == "polygon" else ("1", "0")]
    assert ("its areas and widths may be far" in capsys.readouterr().out) == (kind != "polygon")
    assert not (kind == "linestrip" and summary()["totals"]["crack"]["split"])


@pytest.mark.parametrize("mode", ["P", "RGB", "L"])
def test_a_corrected_label_map_is_measured_as_it_is_and_never_replaced(segment, mode):
    save("q/a.png", scene(1, 0, 1, 2)[0]), save("t/a.png", scene(1, 1, 1, 2)[1])
    assert segment("q --out out") == 0 and counts("q/a.png") == [("2", "0"), ("1", "0")]
    before, corrected = Path("out/vis/a.jpg").read_bytes(), Image.open("out/a.png")
    corrected.paste(1, (16, 0, 32, 24))
    save("out/a.png", np.asarray(corrected) if mode == "L" else corrected.convert(mode))
    mine = Path("out/a.png").read_bytes()
    for options in "", "--overwrite", "--threshold 0.4", "--truth t":
        assert segment(f"q --out out {options}") == 0 and Path("out/a.png").read_bytes() == mine
        assert counts("q/a.png") == [("1", "1")] * 2
        assert summary()["images"][0]["areas"]["1"] == 3 * 384
    assert summary()["truth"]["classes"]["1"]["IoU"] == pytest.approx(66.67)
    assert Path("out/vis/a.jpg").read_bytes() != before
    assert segment("q --out out --classes other names") == 1
    save("q/a.png", scene(0, 0, 1, 2)[0])
    assert segment("q --out out") == 1 and Path("out/a.png").read_bytes() == mine


def test_a_corrected_label_map_that_cannot_be_read_costs_one_result(segment, capsys):
    save("q/a.png", scene(1, 0)[0]), save("q/b.png", scene(0, 1)[0])
    assert segment("q --out out") == 0
    save("out/a.png", scene(1)[1])
    assert segment("q --out out") == 1 and "out/a.png is 16x24" in capsys.readouterr().err
    assert [row["file"] for row in table("objects.csv")] == ["q/b.png"]


def test_a_least_area_is_in_the_table_s_unit_and_needs_no_more_of_the_model(segment, capsys):
    save("q/a.png", scene(1, 0, 1, 1)[0])
    assert segment("q --out out --pixel-size 0.5") == 0 and counts("q/a.png")[0][0] == "2"
    before = Path("out/vis/a.jpg").read_bytes()
    assert segment("q --out out --pixel-size 0.5 --min-area 97 --export ids") == 0
    row = table("images.csv")[0]
    assert (row["count"], row["area"], row["mean_area"]) == ("1", "192.0", "192.0")
    assert "Kept 1 " in capsys.readouterr().out and Path("out/vis/a.jpg").read_bytes() != before
    inferencer = FewShotSegInferencer(segment.config)
    support = inferencer.encode_support("images", "masks")
    (ids,) = inferencer("q", support, pixel_size=0.5, min_area=97)["ids"]
    assert np.array_equal(ids, scene(0, 0, 1, 1)[1])
    assert np.array_equal(Image.open("out/export/ids/a.png"), ids)


def test_each_band_s_mean_is_of_the_stored_values(segment):
    bands = np.dstack([scene(1, 0, 2)[0], scene(1, 0, 2)[0]]).astype(np.uint16) * 100 + 7
    Path("q").mkdir(), tifffile.imwrite("q/a.tif", bands, planarconfig="contig")
    assert segment("q --out out --bands 1 2 3 --cfg-options model.reach=1.5") == 0
    red = table("objects.csv")[0]
    assert [float(red[f"mean_{band}"]) for band in range(1, 7)] == [22007, 3007, 3007] * 2


def test_an_overlay_outlines_objects_that_touch(segment):
    inferencer = FewShotSegInferencer(segment.config)
    image, ids = red_where(scene(1, 1, 0)[1]), scene(1, 2, 0)[1]
    support = inferencer.encode_support([image[..., ::-1]], [ids], instances=True)
    (overlay,) = inferencer(image[..., ::-1], support, return_vis=True)["visualization"]
    assert np.flatnonzero((overlay[12] == 255).all(1)).tolist() == [16, 31]


def test_a_correction_joins_and_cuts_objects_and_follows_a_renamed_image(segment):
    ids = scene(1, 2, 0, 3, 0, 4, 5, colours=[GREY] * 6)[1]
    save("ex/a.png", red_where(ids)), save("m/a.png", ids), save("q/a.png", red_where(ids))
    line = "q --support ex --masks m --instances --out out"
    assert segment(line) == 0 and counts("q/a.png") == [("5", "1")]
    save("out/a.png", scene(1, 1, 1, 1, 0, 1, 1)[1])
    assert segment(line) == 0 and counts("q/a.png") == [("4", "1")]
    cut = scene(1, 1, 0, 1, 0, 1, 1)[1]
    cut[:, 56] = 0
    save("out/a.png", cut), Path("q/a.png").rename("q/b.png")
    assert segment(line) == 0 and counts("q/b.png") == [("6", "1")]
