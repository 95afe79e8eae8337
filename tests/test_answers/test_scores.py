"""The self-check, and scoring against true masks."""

import json
from pathlib import Path

import numpy as np
import pytest
from colour_models import ColourSegmentor, save, scene

from mmfewshot_ext.apis import FewShotSegInferencer
from mmfewshot_ext.errors import FewShotError


def summary():
    return json.loads(Path("out/summary.json").read_bytes())


def check_of(segment, *pairs, **options):
    """Each pair gives the stripes of an example's image, and those of its mask."""
    images, masks = [scene(*a)[0] for a, _ in pairs], [scene(*b)[1] for _, b in pairs]
    return FewShotSegInferencer(segment.config).encode_support(images, masks, **options).check


def test_the_check_pools_each_class_and_leaves_out_the_background(segment):
    check = check_of(segment, ((1, 1, 2, 0), (1, 0, 2, 0)), ((1, 1, 1, 2), (1, 1, 1, 2)))
    assert check["classes"] == {
        "1": {"IoU": 80, "area_ratio": 1.25},  # 4 stripes of 5, and not the mean of 50 and 100
        "2": {"IoU": 100, "area_ratio": 1},
    }
    assert check["mIoU"] == 90 and [row["mIoU"] for row in check["examples"]] == [75, 100]


def test_no_example_helps_to_predict_itself_and_each_is_encoded_once(segment, monkeypatch):
    calls, encode = [], ColourSegmentor.encode_shots
    monkeypatch.setattr(ColourSegmentor, "encode_shots", lambda *a: calls.append(1) or encode(*a))
    assert check_of(segment, ((1, 0), (1, 0)), ((2, 0), (1, 0)))["mIoU"] == 0
    assert len(calls) == 2
    assert check_of(segment, ((1, 0), (1, 0)), ((1, 0), (1, 0)), check=False) is None


def test_a_class_with_one_example_is_not_checked_and_negatives_count(segment):
    red, forgotten = ((1, 0), (1, 0)), ((1, 0), (0, 0))
    check = check_of(segment, red, ((1, 2), (1, 2)), forgotten)
    assert (check["unchecked"], check["classes"]["1"]["area_ratio"]) == (["2"], 1.5)
    assert [row["disagrees"] for row in check["examples"]] == [[], [], ["1"]]


def test_the_command_says_what_to_do_and_a_saved_support_remembers(segment, capsys):
    assert segment("--support images/one.png --masks masks/one.png --save-support s") == 0
    assert "cannot check" in capsys.readouterr().out
    for name in "abcd":
        save(f"images/{name}.png", scene(1, 1, 0, 2)[0])
        save(f"masks/{name}.png", scene(*(0, 0, 1, 2) if name == "c" else (1, 1, 0, 2))[1])
    assert segment("--save-support s --classes red green") == 0
    said = capsys.readouterr().out.split("Support:")[0]
    assert "green: IoU 100, which is good" in said and "poor" not in said
    assert said.count("disagrees") == 1 and "The examples score from 50 to 100" in said
    assert "images/c.png disagrees with the other examples about red" in said
    assert segment("images --support s --out out") == 0
    assert capsys.readouterr().out.startswith(said) and summary()["check"]["images"] == 6
    save("images/two.png", scene(3, 0, 0)[0])
    assert segment("--support images/one.png images/two.png --masks masks --save-support s") == 0
    assert "The result is poor for 1, 2: do not rely" in capsys.readouterr().out


def write_truth(form, name, stripes):
    mask = scene(*stripes)[1]
    if form == "labelme":
        boxes = [(label, [[16 * x, 0], [16 * x + 15, 23]]) for x, label in enumerate(stripes)]
        names = {1: "red", 2: "green"}
        shapes = [dict(label=names[k], points=p, shape_type="rectangle") for k, p in boxes if k]
        Path("truth").mkdir(exist_ok=True)
        Path(f"truth/{name}.json").write_text(json.dumps(dict(shapes=shapes)))
    else:
        save(f"truth/{name}.png", mask if form == "values" else scene(*stripes, colours=PAINT)[0])


PAINT = (0, 0, 0), (200, 0, 0), (0, 0, 200)


@pytest.mark.parametrize("form", ["values", "colours", "labelme"])
def test_truth_is_read_like_the_examples_even_if_it_lacks_a_class(segment, capsys, form):
    if form == "colours":
        save("masks/one.png", scene(0, 1, 2, colours=PAINT)[0])
        save("masks/two.png", scene(2, 0, 1, colours=PAINT)[0])
    names = ["#c80000=red", "#0000c8=green"] if form == "colours" else ["red", "green"]
    assert segment("--save-support s", "--classes", *names) == 0
    for name, found, true in ("a", (2, 2, 0), (2, 0, 0)), ("b", (2, 2, 1), (2, 2, 0)):
        save(f"queries/{name}.png", scene(*found)[0]), write_truth(form, name, true)
    save("queries/unlabelled.png", scene(1)[0])
    save("queries/copy.png", scene(0, 1, 2)[0]), write_truth(form, "copy", (0, 0, 2))
    for _ in range(2):  # the second time, from the results of the first
        assert segment("queries --support s --truth truth --out out") == 0
        truth, said = summary()["truth"], capsys.readouterr().out
        assert (truth["mIoU"], truth["images"]) == (37.5, 2)
        objects = [each.pop("objects", None) for each in truth["classes"].values()]
        assert all(objects) == (form == "labelme")  # whose shapes tell objects apart
        assert truth["classes"]["green"] == {"IoU": 75, "area_ratio": 1.333}
        assert truth["classes"]["red"] == {"IoU": 0, "area_ratio": None}
        assert "(no annotation): queries/unlabelled.png" in said
        assert "(they are examples too): queries/copy.png" in said and "mIoU 37.5 over 2" in said
    assert "queries/a.png,green,1,768,0.7311,50.0" in Path("out/images.csv").read_text()


@pytest.mark.parametrize(
    "marked, classes, true, iou",
    [
        ((0, 255, 0), None, (1, 0, 0), 50),
        ((0, 1, 0), None, (255, 255, 0), 100),
        ((0, 1, 0), None, (1, 255, 0), 100),  # beside a label, 255 is ignored
        ((0, 8, 12), {8: "red"}, (8, 12, 12), 50),
        ((0, 8, 0), ["red"], (255, 0, 0), 50),
    ],
)
def test_truth_of_one_class_from_python(segment, marked, classes, true, iou):
    def mask(values):
        return np.array([values], np.uint8).repeat(16, 1).repeat(24, 0)

    inferencer = FewShotSegInferencer(segment.config)
    support = inferencer.encode_support([scene(0, 1, 2)[0]], [mask(marked)], classes=classes)
    outputs = inferencer([scene(1, 1, 0)[0]], support, truth=[mask(true)], pixel_size=0.5)
    assert outputs["truth"]["mIoU"] == iou and outputs["objects"][0][0]["area"] == 192


@pytest.mark.parametrize(
    "arguments, message",
    [
        ("--truth masks", "queries/a.png has no mask"),
        ("--truth nowhere", "nowhere does not exist"),
        ("--truth other", "have the values 7, but should have 1 for 1, 2 for 2"),
        ("--truth truth", "has the classes red, but the examples have 1, 2"),
        ("--truth out", "out/a.png would overwrite an input"),
        ("--pixel-size 0", "above 0"),
        ("--pixel-size nan", "above 0"),
    ],
)
def test_bad_options_stop_before_the_work(segment, capsys, arguments, message):
    save("queries/a.png", scene(1)[0]), save("other/a.png", scene(1)[1] * 7)
    save("out/a.png", scene(1)[1]), write_truth("labelme", "a", (1,))
    assert segment(f"queries --out out {arguments}") == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line and not Path("out/summary.json").exists()


def test_truth_of_another_value_is_not_taken_for_the_chosen_class(segment):
    inferencer = FewShotSegInferencer(segment.config)
    image, labels = scene(0, 1, 2)
    support = inferencer.encode_support([image], [labels * 4], classes={4: "red"})
    with pytest.raises(FewShotError, match="have the values 8, but should have 4 for red"):
        inferencer([scene(0, 2, 2)[0]], support, truth=[scene(0, 2, 2)[1] * 4])


def test_a_check_on_strokes_gives_no_grade(segment, capsys):
    for name, stripes in ("one", (0, 1, 2)), ("two", (2, 0, 1)):
        strokes = np.full_like(scene(*stripes)[1], 255)
        strokes[:6] = scene(*stripes)[1][:6]
        save(f"masks/{name}.png", strokes)
    assert segment("images --out out --classes 1=red") == 0
    said = capsys.readouterr().out
    assert "red: IoU 100 on the marked pixels" in said and "Only 25.0% of the examples" in said
    assert (
        "good" not in said and 'id="check" class="unknown"' in Path("out/report.html").read_text()
    )


def test_a_correction_joins_an_example_of_the_same_name(segment, capsys):
    save("queries/one.png", scene(1, 1, 0, 2)[0])
    assert segment("queries --out out --export labelme --classes red green") == 0
    examples = "--support images queries/one.png --masks masks out/export/labelme/one.json"
    assert segment(f"{examples} --save-support s --classes red green") == 0
    assert "mIoU 100, with each of the 3 examples" in capsys.readouterr().out
