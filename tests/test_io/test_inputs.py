from pathlib import Path

import pytest

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.io.inputs import check_outputs, find_images, pair_masks
from mmfewshot_ext.io.tables import write_table


@pytest.fixture
def touch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def touch(*names):
        for name in names:
            Path(name).parent.mkdir(exist_ok=True)
            Path(name).touch()
        return list(map(Path, names))

    return touch


def test_masks_pair_by_stem_in_any_case_and_order(touch):
    touch("i/A.JPG", "i/b.1.jpg", "i/\u00e9.jpg", "i/notes.txt", "m/other.png", "m/stray.json")
    masks = touch("m/a.png", "m/B.1.PNG", "m/e\u0301.png")
    assert pair_masks(find_images("i"), "m") == masks
    assert pair_masks(find_images("i"), masks[::-1]) == masks


def test_masks_may_lie_beside_their_images(touch):
    image, mask = touch("a.jpg", "a.png")
    assert pair_masks([image], ".") == [mask]


def test_lists_with_unrelated_names_pair_in_order_only_if_asked(touch):
    images, masks = touch("a.jpg", "b.jpg"), touch("x.png", "y.png")
    assert pair_masks(images, masks) == masks
    assert pair_masks(images[:1], masks[:1], in_order=False) == masks[:1]
    with pytest.raises(FewShotError, match=r"a\.jpg has no mask"):
        pair_masks(images, masks, in_order=False)


@pytest.mark.parametrize(
    "images, masks, message",
    [
        (["a.jpg", "b.jpg"], ["m/a.png", "m/c.png"], r"b\.jpg has no mask"),
        (["a.jpg"], ["m/c.png"], r"a\.jpg has no mask"),
        (["a.jpg"], ["m/a.png", "m/a.bmp"], r"a\.jpg has several masks"),
        (["a.jpg", "x/A.jpg"], ["m/a.png"], "have one stem"),
    ],
)
def test_a_folder_never_pairs_by_guessing(touch, images, masks, message):
    touch(*masks)
    with pytest.raises(FewShotError, match=message):
        pair_masks(touch(*images), "m")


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
