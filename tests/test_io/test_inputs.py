import json
from pathlib import Path

import numpy as np
import pytest
from colour_models import save

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.io.annotations.pairing import pair_masks
from mmfewshot_ext.io.inputs import LeftOut, check_outputs, find_images
from mmfewshot_ext.io.tables import write_table


@pytest.fixture
def touch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def touch(*names):
        for path in map(Path, names):
            path.parent.mkdir(parents=True, exist_ok=True)
            if path.suffix.lower() in (".jpg", ".png", ".bmp"):
                save(path, np.zeros((4, 4), np.uint8))
            else:
                path.touch()
        return list(map(Path, names))

    return touch


def pairs(images, masks, **options):
    found = pair_masks(find_images(images, LeftOut()), masks, **options).pairs
    return {pair.image.as_posix(): pair.mask for pair in found}


def paired(images, masks, **options):
    return list(pairs(images, masks, **options).values())


def test_folders_are_read_to_the_bottom_and_the_rest_is_counted(touch):
    images = touch("i/b.JPG", "i/é.png", "i/day.png/a.jpg", "i/z/deeper/a.mp4")
    touch("i/._b.JPG", "i/.git/a.png", "i/Thumbs.db", "i/z/notes.txt")
    Path("i/z/loop").symlink_to("..")
    left_out = LeftOut()
    assert [found.source for found in find_images("i", left_out)] == images
    assert left_out.lines("the queries") == [
        "Left out 2 of the queries (hidden): i/._b.JPG, i/.git",
        "Left out 2 of the queries (not a kind of image that is read): i/Thumbs.db, i/z/notes.txt",
    ]


def test_masks_pair_by_stem_in_any_case_and_order(touch):
    touch("i/A.JPG", "i/b.1.jpg", "i/\u00e9.jpg", "i/notes.txt", "m/other.png", "m/stray.json")
    masks = touch("m/a.png", "m/B.1.PNG", "m/e\u0301.png")
    assert paired("i", "m") == paired("i", masks[::-1]) == masks
    unused = pair_masks(find_images("i", LeftOut()), "m").masks
    assert list(unused.values()) == [["m/other.png", "m/stray.json"]]


@pytest.mark.parametrize(
    "form", ["{}_mask.png", "{}_segmentation.png", "{}-GT.png", "mask_{}.png", "{}.jpg.png"]
)
def test_a_mask_may_say_that_it_is_one(touch, form):
    stems = "img1", "img10", "img1_2"
    images = touch(*(f"i/{stem}.jpg" for stem in stems))
    masks = touch(*("m/" + form.format(stem) for stem in stems))
    assert paired(images, "m") == paired(images, sorted(masks)) == masks
    masks[0].unlink()
    with pytest.raises(FewShotError, match=r"img1\.jpg has no mask"):
        paired(images, "m")


@pytest.mark.parametrize(
    "source",
    ["Simple Segmentation", "Simple Segmentation Stage 2", "Labels Stage 1", "Object Identities"],
)
def test_ilastik_saves_masks_beside_their_images(touch, source):
    stems = "a", "a_simple", "seg_1_gt"
    touch(*(f"i/{stem}.png" for stem in stems))
    masks = touch(*(f"i/{stem}_{source}.png" for stem in stems))
    assert paired("i", "i") == masks


def test_masks_may_lie_beside_or_under_their_images(touch):
    image, mask = touch("a/x.jpg", "a/x.png")
    assert paired([image], "a") == paired("a", [mask]) == [mask]
    _, mask = touch("b/x.jpg", "b/x_mask.png")
    assert paired("b", "b") == [mask]
    _, mask = touch("c/x.jpg", "c/masks/x.png")
    assert paired("c", "c/masks") == [mask]


def test_sub_folders_tell_images_of_one_name_apart(touch):
    touch("i/a.jpg", "i/v1/a.jpg", "i/v2/a.jpg")
    masks = touch("m/a.png", "m/v1/a.png", "m/v2/a.png")
    assert paired("i", "m") == masks
    assert paired(["i/v2", "i/v1"], ["m/v1", "m/v2"]) == masks[:0:-1]


def test_folders_in_a_coco_file_count(touch):
    def write(*names):
        images = [dict(id=i, file_name=name, height=i + 1, width=4) for i, name in enumerate(names)]
        boxes = [dict(image_id=i, category_id=1, bbox=[0, 0, 2, 2]) for i in range(len(names))]
        data = dict(images=images, annotations=boxes, categories=[dict(id=1, name="a")])
        Path("c.json").write_text(json.dumps(data))
        return "c.json"

    touch("v1/a.png", "v2/a.png")
    both = pairs(["v2", "v1"], write("v1/a.png", "v2\\a.png"))
    assert {name: shapes.size[0] for name, shapes in both.items()} == {"v1/a.png": 1, "v2/a.png": 2}
    assert list(pairs(["v2", "v1"], write("v1/a.png"))) == ["v1/a.png"]
    assert list(pairs("v2", write("images/a.png"))) == ["v2/a.png"]
    for name in "v1/a.png", str(Path("v1/a.png").absolute()):
        with pytest.raises(FewShotError, match="for an image of that name in another folder"):
            pairs("v2", write(name))


def test_lists_with_unrelated_names_pair_in_order_only_if_asked(touch):
    images, masks = touch("a.jpg", "b.jpg"), touch("x.png", "y.png")
    assert paired(images, masks) == masks
    assert paired(images[:1], masks[:1], in_order=False) == masks[:1]
    with pytest.raises(FewShotError, match=r"a\.jpg has no mask"):
        paired(images, masks, in_order=False)


def test_lists_do_not_pair_in_an_order_that_their_numbers_deny(touch):
    images, masks = touch("img1.jpg", "img10.jpg"), touch("img1_drawn.png", "img10_drawn.png")
    assert paired(images, masks) == masks
    with pytest.raises(FewShotError, match="has no mask"):
        paired(images, masks[::-1])


@pytest.mark.parametrize(
    "images, masks, message",
    [
        (["a.jpg", "b.jpg"], ["m/a.png", "m/c.png"], r"b\.jpg has no mask"),
        (["a.jpg"], ["m/c.png"], r"a\.jpg has no mask"),
        (["a.jpg"], ["m/a.png", "m/a.bmp"], r"a\.jpg has several masks"),
        (["a.jpg"], ["m/a.png", "m/a_mask.png"], r"a\.jpg has several masks"),
        (["a.jpg", "x/A.jpg"], ["m/a.png"], "have one stem"),
        (["day2/a.jpg"], ["m/day1/a.png"], "in another folder"),
        (["a.jpg"], ["m/a.npy"], "is in NumPy format, which is not read"),
        (["a.jpg"], ["m/a_Simple Segmentation.h5"], "is in HDF5 format, which is not read"),
        (["a.jpg"], ["m/a_Uncertainty.png"], r"a\.jpg has no mask"),
        (["a.jpg"], ["m/RoiSet.zip"], "is in ZIP format, which is not read"),
        (["a.jpg"], ["m/a.xyz"], "is in a format that is not read"),
    ],
)
def test_a_folder_never_pairs_by_guessing(touch, images, masks, message):
    touch(*masks)
    with pytest.raises(FewShotError, match=message):
        paired(touch(*images), "m")


def test_an_input_is_safe_under_any_name(touch):
    inputs = touch("in/a.png")
    Path("link").symlink_to("in")
    check_outputs(["in/b.png"], inputs)
    for output in ("link/a.png", "new/../in/a.png", inputs[0].absolute()):
        with pytest.raises(FewShotError, match="would overwrite an input"):
            check_outputs([output], inputs)


def test_names_stay_text_in_a_spreadsheet(tmp_path):
    marked = ["=1+1", "+a", "-a", "@a", "'a", "007", "1e5", "1.10", "3-4", "TRUE", "SEPT2"]
    plain = ["cat", "7", "0", "007.jpg", "a-b", "猫"]
    rows = [{"name": name, "score": 0.5} for name in marked + plain]
    write_table(tmp_path / "a.csv", ["name", "score"], rows)
    lines = [f"'{name},0.5" for name in marked] + [f"{name},0.5" for name in plain]
    assert (tmp_path / "a.csv").read_text("utf-8").splitlines() == ["\ufeffname,score", *lines]
