import json

import numpy as np
import pytest
from pycocotools import mask as rle_tools

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.io.annotations import Annotations
from mmfewshot_ext.io.inputs import pair_masks

SIZE = 20, 30
CAT, DOG = np.zeros((2, *SIZE), np.uint8)
CAT[2:10, 4:16], DOG[8:18, 12:28] = 1, 1  # they overlap


def labelme(**changes):
    cat = dict(label="猫", points=[[4, 2], [15, 2], [15, 9], [4, 9]], shape_type="polygon")
    dog = dict(label="dog ", points=[[27, 17], [12, 8]], shape_type="rectangle")
    return dict(shapes=[cat, dog], imageHeight=20, imageWidth=30) | changes


def coco(**dog):
    return dict(
        images=[dict(id=7, file_name="C:\\photos\\A.JPG", height=20, width=30)],
        categories=[dict(id=i, name=n) for i, n in ((5, "猫"), (2, "dog"), (3, "unused"))],
        annotations=[
            dict(image_id=7, category_id=5, segmentation=[[4, 2, 16, 2, 16, 10, 4, 10]]),
            dict(image_id=7, category_id=2, bbox=[12, 8, 16, 10]) | dog,
        ],
    )


def read(folder, text, name="a.json", encoding="utf-8", classes=None):
    (folder / "a.jpg").touch()
    text = text if isinstance(text, str) else json.dumps(text, indent=1, ensure_ascii=False)
    (folder / name).write_text(text, encoding, newline="\r\n")
    annotations = Annotations(pair_masks([folder / "a.jpg"], folder / name), classes)
    masks = annotations.read(0, SIZE, "a.jpg")
    return {(label, annotations.classes.get(label)): mask.tolist() for label, mask in masks}


EXPECTED = {(1, "dog"): DOG.tolist(), (2, "猫"): CAT.tolist()}
RLE = dict(size=SIZE, counts=rle_tools.encode(np.asfortranarray(DOG))["counts"].decode())
RUNS = dict(size=SIZE, counts=[12 * 20 + 8, *[10, 10] * 15, 10, 42])


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "data",
    [labelme(), coco(), coco(segmentation=[]), coco(segmentation=RLE), coco(segmentation=RUNS)],
)
def test_labelme_and_coco_as_windows_saves_them(tmp_path, data, encoding):
    assert read(tmp_path, data, encoding=encoding) == EXPECTED


def test_a_table_of_boxes(tmp_path):
    text = "File;Class;x1;y1;x2;y2\na.jpg;猫;4;2;16;10\na.jpg;dog;12;8;28;18\nb.jpg;ox;0;0;5;5\n"
    assert read(tmp_path, text, "boxes.csv", "utf-8-sig") == EXPECTED


def test_classes_choose_among_names(tmp_path):
    assert read(tmp_path, labelme(), classes=["猫"]) == {(1, "猫"): CAT.tolist()}
    with pytest.raises(FewShotError, match=r"class ox has no pixels in .*a\.json.* dog, 猫"):
        read(tmp_path, labelme(), classes=["ox"])


def test_crowds_are_ignored(tmp_path):
    expected = np.where(CAT, 1, 255 * DOG).tolist()
    assert read(tmp_path, coco(segmentation=RLE, iscrowd=1)) == {(1, "猫"): expected}


@pytest.mark.parametrize(
    "data, message",
    [
        ('{"shapes": [', "as JSON"),
        ([1], "as LabelMe JSON"),
        ({"name": "x"}, "lacks 'shapes'"),
        (labelme(imageWidth=31), "is 31x20, but a.jpg is 30x20"),
        (labelme(shapes=[dict(label="a", points=[[1, 1]], shape_type="point")]), "a is a point"),
        (labelme(shapes=[dict(label="a", points=[[50, 50], [60, 50], [60, 60]])]), "no pixels"),
        (coco(category_id=9), "unknown category 9"),
        (coco(bbox=[0.1, 0.1, 0.6, 0.6]), "not in pixels"),
        (coco(segmentation=dict(RLE, size=[30, 20])), "is for an image of"),
        (coco(segmentation=dict(RUNS, counts=[5, 5])), "Cannot read"),
        (coco(segmentation=dict(RUNS, counts=[500, 500])), "Cannot read"),
    ],
)
def test_bad_annotations_get_one_line(tmp_path, data, message):
    with pytest.raises(FewShotError, match=message) as caught:
        read(tmp_path, data)
    assert "a.json" in str(caught.value) and "\n" not in str(caught.value)
