import base64
import io
import json

import numpy as np
import pytest
from colour_models import save
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pycocotools import mask as rle_tools

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.io.annotations.shapes import Region, Shapes, polygon
from mmfewshot_ext.labelling.segment.examples import Examples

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


def examples(folder, text, name="a.json", encoding="utf-8", **options):
    text = text if isinstance(text, str) else json.dumps(text, indent=1, ensure_ascii=False)
    (folder / name).write_text(text, encoding, newline="\r\n")
    return Examples(save(folder / "a.jpg", CAT), folder / name, **options)


def masks_of(found):
    annotation = found[0].annotation
    return {(k, found.classes[k]): annotation.mask(k).tolist() for k in annotation.labels}


def read(*arguments, **options):
    return masks_of(examples(*arguments, **options))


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
    text = (
        "File;Class;x1;y1;x2;y2\na.jpg;猫;4,2;2;15,75;10\na.jpg;dog;12;8;28;18\nb.jpg;ox;0;0;5;5\n"
    )
    assert read(tmp_path, text, "boxes.csv", "utf-8-sig") == EXPECTED


def test_classes_choose_among_names(tmp_path):
    assert read(tmp_path, labelme(), classes=["猫"]) == {(1, "猫"): CAT.tolist()}
    with pytest.raises(FewShotError, match=r"class ox has no pixels in .*a\.json.* dog, 猫"):
        read(tmp_path, labelme(), classes=["ox"])


def test_instances_never_merges_named_classes(tmp_path):
    with pytest.raises(FewShotError, match="--instances reads one class, but there are dog, 猫"):
        read(tmp_path, labelme(), instances=True)


def test_two_spellings_of_a_name_are_two_classes_only_if_both_are_listed(tmp_path):
    text = "file,class,x1,y1,x2,y2\na.jpg,Dog,4,2,16,10\na.jpg,dog,12,8,28,18"
    with pytest.raises(FewShotError, match="Dog and dog may be one class"):
        read(tmp_path, text, "a.csv")
    assert list(read(tmp_path, text, "a.csv", classes=["dog", "Dog"])) == [(1, "dog"), (2, "Dog")]


def test_a_brush_mask_that_cvat_calls_a_crowd_is_its_class(tmp_path):
    assert read(tmp_path, coco(segmentation=RUNS, iscrowd=1)) == EXPECTED


def test_a_flat_list_is_a_polygon_and_not_its_box(tmp_path):
    flat = coco(segmentation=[12, 8, 28, 8, 28, 18, 12, 18], bbox=[0, 0, 9, 9])
    assert read(tmp_path, flat) == EXPECTED


@given(st.lists(st.tuples(st.floats(0, 30), st.floats(0, 20)), min_size=3, max_size=8))
def test_polygons_cover_what_they_do_in_pycocotools(corners):
    outline = np.round([(2, 3), *corners], 2).ravel().tolist()
    expected = rle_tools.decode(rle_tools.frPyObjects([outline], *SIZE)[0])
    painted = Shapes("a", SIZE, [Region("a", polygon(outline))]).paint([1], SIZE)
    assert (painted != expected).sum() <= 2  # where an edge is within rounding of a pixel's centre


def test_every_labelme_shape(tmp_path):
    png = io.BytesIO()
    Image.fromarray(CAT[2:10, 4:16]).save(png, "PNG")
    shapes = {
        "mask": dict(points=[[4, 2], [15, 9]], mask=base64.b64encode(png.getvalue()).decode()),
        "line": dict(points=[[0, 10], [29, 10]]),
        "linestrip": dict(points=[[0, 10], [9, 10], [19, 10]]),
        "point": dict(points=[[15, 10]]),
        "circle": dict(points=[[15, 10], [15, 18]]),
        "oriented_rectangle": dict(points=[[4, 2], [15, 2], [15, 9], [4, 9]]),
    }
    data = labelme(shapes=[dict(s, label=kind, shape_type=kind) for kind, s in shapes.items()])
    masks = {name: np.array(mask) for (_, name), mask in read(tmp_path, data).items()}
    assert np.array_equal(masks["mask"], CAT) and np.array_equal(masks["oriented_rectangle"], CAT)
    assert (masks["line"].sum(), masks["linestrip"].sum()) == (30 * 10, 20 * 10)
    for kind, radius in ("point", 5.5), ("circle", 8.5):
        assert masks[kind].sum() == pytest.approx(np.pi * radius**2, rel=0.05)


def test_each_shape_or_group_is_an_object(tmp_path):
    def square(left, group=None, label="a"):
        points = [[left, 0], [left + 1, 1]]
        return dict(label=label, points=points, shape_type="rectangle", group_id=group)

    shapes = [square(0), square(2), square(4, 7), square(8, 7), square(10, label="__ignore__")]
    annotation = examples(tmp_path, labelme(shapes=shapes))[0].annotation
    assert annotation.object_map()[0, :12:2].tolist() == [1, 2, 3, 0, 3, 0]
    assert annotation.label_map()[0, :12:2].tolist() == [1, 1, 1, 0, 1, 255]
    assert annotation.mask(None)[0, :12:2].tolist() == [0, 0, 0, 0, 0, 255]


YOLO = f"1 {10 / 30} 0.3 0.4 0.4\n0 0.4 0.4 {28 / 30} 0.4 {28 / 30} 0.9 0.4 0.9\n"


@pytest.mark.parametrize(
    "file, names",
    [
        ("data.yaml", "names: [dog, 猫]"),
        ("data.yaml", "names:\n  1: 猫\n  0: dog"),
        ("classes.txt", "dog\n猫\n"),
    ],
)
def test_yolo_boxes_and_polygons(tmp_path, file, names):
    save(tmp_path / "valid/images/a.jpg", CAT)
    (tmp_path / "valid/labels").mkdir()
    (tmp_path / "valid/labels/a.txt").write_text(YOLO)
    (tmp_path / file).write_text(names, "utf-8")
    for masks in ["valid/labels", "valid/labels/a.txt", "."] + [file] * (file == "data.yaml"):
        assert masks_of(Examples(tmp_path / "valid/images", tmp_path / masks)) == EXPECTED


def voc(*objects):
    entry = "<object><name>{}</name><bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax>"
    entries = "".join(entry.format(*o) + f"<ymax>{o[4]}</ymax></bndbox></object>" for o in objects)
    return f"<annotation><size><width>30</width><height>20</height></size>{entries}</annotation>"


def test_voc_boxes_count_pixels_from_1(tmp_path):
    assert read(tmp_path, voc(("猫", 5, 3, 16, 10), ("dog", 13, 9, 28, 18)), "a.xml") == EXPECTED


@pytest.mark.parametrize("negatives", [False, True])
def test_a_listed_image_with_no_annotation_is_a_negative_only_if_asked(tmp_path, negatives):
    data = coco()
    data["images"].append(dict(id=8, file_name="b.jpg", height=20, width=30))
    (tmp_path / "_annotations.coco.json").write_text(json.dumps(data))
    for name in "abc":
        save(tmp_path / f"{name}.jpg", CAT)
    found = Examples(tmp_path, tmp_path, negatives=negatives)
    assert [example.annotation.labels for example in found] == [[1, 2]] + [[]] * negatives
    listed = [line for line in found.notes() if "--negatives" in line and "b.jpg" in line]
    assert len(listed) == (not negatives) and len(found.notes()) == 1 + len(listed)
    assert any("(no annotation)" in line and "c.jpg" in line for line in found.notes())


@pytest.mark.parametrize("orientation", [3, 6])
def test_masks_and_shapes_turn_with_their_image(tmp_path, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    image = save(tmp_path / "a.png", CAT * 255, exif=exif)
    tagged = save(tmp_path / "tagged.png", CAT, exif=exif)
    (tmp_path / "a.json").write_text(json.dumps(labelme()))
    for mask, stored in (tagged, False), (tagged, True), (CAT, True), (tmp_path / "a.json", True):
        (example,) = Examples(image, mask, classes=["猫"], stored_pixels=stored)
        assert np.array_equal(example.annotation.mask(1) * 255, example.picture.pixels[..., 0])
    untagged = Examples(image, CAT)
    if orientation == 6:
        with pytest.raises(FewShotError, match="--stored-pixels"):
            untagged[0]
    else:
        assert np.array_equal(untagged[0].annotation.mask(1), CAT)
        assert "--stored-pixels" in untagged.notes()[0]


def test_a_stack_pairs_with_its_masks_page_by_page(tmp_path):
    for name, scale in ("a.tif", 255), ("m.tif", 1):
        save(
            tmp_path / name,
            CAT * scale,
            save_all=True,
            append_images=[Image.fromarray(DOG * scale)],
        )
    found = list(Examples(tmp_path / "a.tif", tmp_path / "m.tif"))
    for example, mask in zip(found, (CAT, DOG), strict=True):
        assert np.array_equal(example.annotation.mask(1), mask) and example.picture.pixels.sum() > 0
        assert np.array_equal(example.picture.pixels[..., 0], mask * 255)
    with pytest.raises(FewShotError, match=r"has 2 page\(s\), but its mask has 1"):
        Examples(tmp_path / "a.tif", CAT)


@pytest.mark.parametrize(
    "name, text, message",
    [
        ("a.txt", "0 0.5 0.5 0.2", "is not a class number with a box"),
        ("a.txt", "0 0.5 0.5 0.2 0.2 0.9", "is not a class number with a box"),
        ("a.txt", "0 10 10 5 5", "not a fraction"),
        ("a.csv", "file,class,x1,y1,x2,y2\na.jpg,c,1,5,2,6,8", "more cells than the 6 columns"),
        ("a.csv", "file,class,x1,y1,x2,y2\na.jpg,c,15,15,90,90", "mostly outside"),
        ("a.xml", voc(("a", 0.1, 0.1, 0.5, 0.5)), "in fractions"),
        ("a.xml", "<annotations><image/></annotations>", "is CVAT XML, which is not read"),
        ("a.xml", "<annotation>", "as VOC XML"),
        ("a.yaml", "names: " + "[" * 5000, "nested too deeply"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_text_files_get_one_line(tmp_path, name, text, message):
    with pytest.raises(FewShotError, match=message) as caught:
        read(tmp_path, text, name)
    assert name in str(caught.value) and "\n" not in str(caught.value)


@pytest.mark.parametrize(
    "data, message",
    [
        ('{"shapes": [', "as JSON"),
        ([1], "JSON of another kind"),
        ([{"data": {}, "annotations": []}], "is Label Studio JSON, which is not read"),
        ({"type": "FeatureCollection", "features": []}, "is GeoJSON, which is not read"),
        (labelme(shapes=[{}]), "lacks 'label'"),
        (labelme(imageWidth=31), r"is 31x20, but \S*a.jpg is 30x20"),
        (labelme(shapes=[dict(label="a", points=[[1, 1]], shape_type="cuboid")]), "a is a cuboid"),
        (labelme(shapes=[dict(label="a", points=[[50, 50], [60, 50], [60, 60]])]), "outside"),
        (coco(segmentation=[[0.1, 0.1, 0.9, 0.1, 0.5, 0.9]]), "in fractions"),
        (coco(segmentation=[[1, 1, 9, 1, 5, 9, 7]]), "not a list of x and y"),
        (coco(attributes=dict(rotation=30)), "rotated boxes are not read"),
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
