"""Files as the labelling tools name them, and exports where the tools look for them."""

import json
from pathlib import Path

import numpy as np
import pytest
from colour_models import GREY, RED, save, scene

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.labelling.segment.examples import Examples

LEFT_STRIPE = dict(segmentation=[[0, 0, 16, 0, 16, 24, 0, 24]])
RIGHT_STRIPE = dict(segmentation=[[16, 0, 32, 0, 32, 24, 16, 24]])
WHOLE_BOX = dict(segmentation=[], bbox=[0, 0, 32, 24])


def score(segment, options):
    """The mIoU on a new image with one red stripe."""
    save("queries/b.png", scene(0, 1, 0)[0]), save("truth/b.png", scene(0, 1, 0)[1])
    assert segment(f"queries {options} --truth truth --out out") == 0
    return json.loads(Path("out/summary.json").read_bytes())["truth"]["mIoU"]


def write_coco(annotations_by_file, contributor="Label Studio"):
    images, annotations = [], []
    for number, (file, own) in enumerate(annotations_by_file.items()):
        images.append(dict(id=number, file_name=file, width=32, height=24))
        annotations += [dict(image_id=number, category_id=0) | each for each in own]
    categories = [dict(id=0, name="disc"), dict(id=1, name="tray")]
    data = dict(images=images, categories=categories, annotations=annotations)
    if contributor:
        data["info"] = dict(contributor=contributor)
    path = Path("export/result.json")
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(data))
    return path


def stripes(examples):
    return {each.name: each.annotation.label_map()[0, ::16].tolist() for each in examples}


def test_ilastik_masks_teach_the_named_value(segment):
    for name, labels in ("a", (0, 1)), ("c", (1, 0)):
        image, mask = scene(*labels)
        save(f"ex/{name}.png", image), save(f"m/{name}_Simple Segmentation.tif", 2 - mask)
    assert score(segment, "--support ex --masks m --classes 1=cell") == 100


@pytest.mark.parametrize("support", ["export/images", "ex"])
@pytest.mark.parametrize("masks", ["export/result.json", "export"])
def test_label_studio_uploads_pair_with_their_copies_or_their_originals(segment, support, masks):
    uploads = r"..\..\label-studio\label-studio\media\upload\4"
    listed = {}
    for name, labels, shape in ("a", (1, 0), LEFT_STRIPE), ("c", (0, 1), RIGHT_STRIPE):
        save(f"ex/{name}.png", scene(*labels)[0])
        save(f"export/images/3fa91c0{name}-{name}.png", scene(*labels)[0])
        listed[rf"{uploads}\3fa91c0{name}-{name}.png"] = [shape]
    write_coco(listed, contributor=None)
    assert score(segment, f"--support {support} --masks {masks}") == 100


@pytest.mark.parametrize(
    "listed",
    [
        "/data/upload/4/3fa91c07-my_%E7%8C%AB_1.png",
        "images/3fa91c07-my_猫_1.png",
        "images/31ee1798__my 猫 (1).png",
        "images/31ee1798__3fa91c07-my_猫_1.png",
        "../../files/my 猫 (1).png",
        "/data/local-files/?d=my%20%E7%8C%AB%20%281%29.png",
    ],
)
def test_each_of_label_studios_names_leads_to_the_original(segment, listed):
    save("ex/my 猫 (1).png", scene(1, 0)[0]), save("ex/other.png", scene(1, 0)[0])
    examples = Examples("ex", write_coco({listed: [LEFT_STRIPE]}))
    assert stripes(examples) == {"ex/my 猫 (1).png": [1, 0]}


def test_a_date_before_a_name_is_not_dropped_in_the_files_of_other_tools(segment):
    save("ex/a.png", scene(1, 0)[0])
    with pytest.raises(FewShotError, match=r"a\.png has no mask"):
        Examples("ex", write_coco({"20240101-a.png": [LEFT_STRIPE]}, contributor="CVAT"))


def test_images_of_one_name_pair_only_where_label_studio_kept_their_folders(segment):
    save("ex/a.png", scene(1, 0)[0]), save("ex/day2/a.png", scene(0, 1)[0])
    path = write_coco({"../files/a.png": [LEFT_STRIPE], "../files/day2/a.png": [RIGHT_STRIPE]})
    assert stripes(Examples("ex", path)) == {"ex/a.png": [1, 0], "ex/day2/a.png": [0, 1]}
    listed = {"images/3fa91c07-a.png": [RIGHT_STRIPE]}
    with pytest.raises(FewShotError, match="would share the mask"):
        Examples("ex", write_coco(listed))
    with pytest.raises(FewShotError, match="Export from Label Studio with the images"):
        Examples("ex", write_coco(listed | {"images/b2d4e6f8-a.png": [LEFT_STRIPE]}))


def test_the_rectangles_that_label_studio_puts_around_polygons_are_left_out(segment):
    save("ex/a.png", scene(1, 0)[0]), save("ex/c.png", scene(0, 0)[0])
    listed = {"a.png": [WHOLE_BOX, LEFT_STRIPE], "c.png": [WHOLE_BOX | dict(category_id=1)]}
    examples = Examples("ex", write_coco(listed))
    assert stripes(examples) == {"ex/a.png": [1, 0], "ex/c.png": [2, 2]}
    (note,) = examples.notes()
    assert note.startswith("Left out 1 of the masks (rectangles") and note.endswith("ex/a.png")
    assert stripes(Examples("ex", write_coco(listed, contributor="CVAT")))["ex/a.png"] == [1, 1]


def test_a_speck_in_the_corner_survives_being_stored_as_percentages(segment):
    save("ex/a.png", scene(0, 0)[0])
    one = 1 - 1e-16
    speck = dict(segmentation=[[0, 0, one, 0, one, one, 0, one]])
    (example,) = Examples("ex", write_coco({"a.png": [speck]}))
    assert np.argwhere(example.annotation.label_map()).tolist() == [[0, 0]]


def test_an_object_with_a_hole_is_exported_as_one_polygon(segment):
    ring = np.full((9, 9, 3), RED, np.uint8)
    ring[3:6, 3:6] = GREY
    save("queries/a.png", ring)
    assert segment("queries --out out --export coco") == 0
    (annotation,) = json.loads(Path("out/export/coco.json").read_bytes())["annotations"]
    (polygon,) = annotation["segmentation"]
    assert {*zip(polygon[::2], polygon[1::2], strict=True)} >= {(0, 0), (9, 9), (6, 3), (6, 6)}
    assert (annotation["area"], annotation["iscrowd"]) == (72, 0)


def files_under(folder):
    paths = (path for path in Path(folder).rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


NAMESAKES = {
    "queries/a.png": [1, 0],
    "queries/day/a.png": [0, 1],
    "queries/day/images/a.png": [2, 0],
    "queries/images/a.png": [0, 2],
    "queries/images/x/y/a.png": [2, 1],
}


def export_namesakes(segment, formats):
    for name, labels in NAMESAKES.items():
        save(name, scene(*labels)[0])
    assert segment(f"queries --out out --classes red rose --export {formats}") == 0


def test_yolo_labels_lie_where_the_last_images_becomes_labels(segment):
    export_namesakes(segment, "yolo")
    assert {name for name in files_under("out/export/yolo") if name.endswith(".txt")} == {
        "labels/a.txt",
        "labels/day/a.txt",
        "images/day/labels/a.txt",
        "images/labels/a.txt",
        "images/labels/x/y/a.txt",
    }
    copies = Examples("out/export/yolo/images", "out/export/yolo/data.yaml")
    assert list(stripes(copies).values()) == list(NAMESAKES.values())
    corrected = "queries/images/x/y/a.png", "out/export/yolo/images/labels/x/y/a.txt"
    assert Examples(*corrected).classes == {1: "red", 2: "rose"}


def test_every_export_of_sub_folders_reads_back(segment):
    export_namesakes(segment, "coco labelme yolo")
    for masks in "coco.json", "labelme", "yolo/data.yaml":
        assert stripes(Examples("queries", f"out/export/{masks}")) == NAMESAKES


@pytest.mark.parametrize(
    "images", ["out/export/yolo", ["queries/images/a.png", "queries/day/a.png"]]
)
def test_folders_named_from_another_top_do_not_choose_between_namesakes(segment, images):
    export_namesakes(segment, "yolo")
    with pytest.raises(FewShotError, match="has several masks"):
        Examples(images, "out/export/yolo/data.yaml")


def test_a_corrected_label_joins_an_example_of_the_same_name(segment):
    save("queries/day/one.png", scene(2, 1)[0])
    assert segment("queries --out out --export yolo") == 0
    masks = "masks", "out/export/yolo/labels/day/one.txt"
    found = stripes(Examples(["images", "queries"], masks, in_order=False))
    assert (found["images/one.png"], found["queries/day/one.png"]) == ([0, 1, 2], [2, 1])


@pytest.mark.parametrize(
    "label",
    [
        "images/labels/a.txt",
        "images/labels/stack/00002.txt",
        "labels/images/a.txt",  # where 0.2.0 wrote it
    ],
)
def test_a_corrected_label_under_images_stops_the_run_before_it_starts(segment, capsys, label):
    save("queries/images/a.png", scene(1)[0])
    save("queries/images/stack.tif", scene(1)[0], save_all=True, append_images=[scene(2)[0]])
    assert segment("queries --out out --export yolo") == 0
    path = Path("out/export/yolo", label)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("")
    before = files_under("out")
    assert segment("queries --out out --export yolo") == 1 and files_under("out") == before
    assert f"{path} would overwrite" in capsys.readouterr().err


def test_a_corrected_label_under_images_keeps_its_picture(segment):
    gone = save("queries/images/a.png", scene(1)[0])
    save("queries/b.png", scene(2)[0])
    assert segment("queries --out out --export yolo") == 0
    Path("out/export/yolo/images/labels/a.txt").write_text(""), gone.unlink()
    assert segment("queries --out out --export yolo") == 0
    assert set(files_under("out/export/yolo/images")) == {"b.png", "images/a.png", "labels/a.txt"}


def test_two_images_never_share_a_yolo_label(segment, capsys):
    save("queries/images/labels/a.png", scene(1)[0])
    save("queries/labels/images/a.png", scene(2)[0])
    assert segment("queries --out out --export yolo") == 1
    assert "both images/labels/a and labels/images/a" in capsys.readouterr().err


@pytest.mark.parametrize(
    "query, expected",
    [
        ("b.png", None),
        ("day/b.png", "need LabelMe 7.9 or newer"),
        ("a.png", "open each file itself: export/labelme/a-2.json"),
        ("b.tif", "open each file itself: export/labelme/b.json"),
    ],
)
def test_the_command_says_what_labelme_may_not_find(segment, capsys, query, expected):
    save("queries/a.bmp", scene(1)[0]), save(f"queries/{query}", scene(2)[0])
    assert segment("queries --out out --export labelme") == 0
    lines = [line for line in capsys.readouterr().out.splitlines() if "LabelMe" in line]
    assert [expected in line for line in lines] == ([True] if expected else [])


def test_a_numbered_labelme_file_goes_to_the_image_that_it_points_to(segment):
    save("day1/a.png", scene(1, 0)[0]), save("day2/a.png", scene(0, 1)[0])
    save("day3/a.png", scene(0, 0)[0]), save("day3/b.png", scene(0, 0)[0])
    assert segment("day1 day2 --out out --export labelme") == 0
    both = Examples(["day1", "day2"], "out/export/labelme")
    assert stripes(both) == {"day1/a.png": [1, 0], "day2/a.png": [0, 1]}
    assert stripes(Examples("day2", "out/export/labelme")) == {"day2/a.png": [0, 1]}
    with pytest.raises(FewShotError, match="has no mask"):
        Examples("day3", "out/export/labelme/a-2.json")
