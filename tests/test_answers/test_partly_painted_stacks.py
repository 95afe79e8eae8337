"""A slice on which nothing is painted was not labelled, unless --negatives says that it was."""

import json
from pathlib import Path

import numpy as np
import pytest
import tifffile
from colour_models import save, scene
from PIL import Image

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.labelling.segment.examples import Examples

PAINTED = scene(1, 0)[1]
BLANK = np.zeros_like(PAINTED)


def save_stack(path, *pages):
    first, *others = (Image.fromarray(p) if isinstance(p, np.ndarray) else p for p in pages)
    return save(path, first, save_all=True, append_images=others)


def truth():
    return json.loads(Path("out/summary.json").read_bytes())["truth"]


def test_a_stack_painted_on_one_slice_teaches_what_that_slice_does(segment, capsys):
    save_stack("stack/a.tif", *[scene(1, 0)[0]] * 8)
    tifffile.imwrite("a.tif", np.array([PAINTED, *[BLANK] * 7], np.uint16))
    save("queries/b.png", scene(0, 1)[0]), save("truth/b.png", scene(0, 1)[1])
    assert segment("queries --support stack --masks a.tif --truth truth --out out") == 0
    assert truth()["mIoU"] == 100
    assert "Left out 7 of the examples (unpainted slices; --negatives" in capsys.readouterr().out
    assert [example.name for example in Examples("stack", "a.tif")] == ["stack/a.tif, page 1"]
    with_negatives = Examples("stack", "a.tif", negatives=True)
    assert [example.annotation.labels for example in with_negatives] == [[1]] + [[]] * 7
    assert with_negatives.notes() == []


def with_palette(indices, colours):
    image = Image.fromarray(indices)
    image.putpalette(colours)
    return image


@pytest.mark.parametrize(
    "paint",
    [
        lambda mask: mask * np.uint8(255),
        lambda mask: mask.astype(np.float32),
        lambda mask: np.dstack([mask * 200, BLANK, BLANK]),
        lambda mask: np.dstack([BLANK + 255, BLANK, BLANK, mask * 255]),
        lambda mask: with_palette(1 - mask, [200, 0, 0, 0, 0, 0]),
    ],
    ids=["white", "float", "colour", "layer", "black is not first"],
)
def test_every_kind_of_blank_slice_is_left_out(tmp_path, paint):
    images = save_stack(tmp_path / "a.tif", *[scene(1, 0)[0]] * 2)
    (example,) = Examples(images, save_stack(tmp_path / "m.tif", paint(BLANK), paint(PAINTED)))
    assert example.name.endswith("page 2")
    np.testing.assert_array_equal(example.annotation.mask(1), PAINTED)


def test_a_slice_that_is_painted_all_over_is_kept_and_a_blank_stack_is_refused(tmp_path):
    images = save_stack(tmp_path / "a.tif", *[scene(1, 0)[0]] * 2)
    assert len(Examples(images, save_stack(tmp_path / "m.tif", PAINTED, BLANK + 1))) == 2
    with pytest.raises(FewShotError, match=r"Nothing is marked on \S*a\.tif in \S*m\.tif"):
        Examples(images, save_stack(tmp_path / "m.tif", BLANK, BLANK))


@pytest.mark.parametrize("option, score", [("", 100), ("--negatives", 50)])
def test_an_unpainted_slice_of_the_truth_is_scored_only_if_asked(segment, capsys, option, score):
    save("red/a.png", scene(0, 1)[0]), save("marked/a.png", scene(0, 1)[1])
    save_stack("queries/b.tif", *[scene(1, 0)[0]] * 2), save_stack("truth/b.tif", PAINTED, BLANK)
    assert segment(f"queries --support red --masks marked --truth truth --out out {option}") == 0
    assert truth()["mIoU"] == score
    said = "Left out 1 of the images to score (unpainted slices" in capsys.readouterr().out
    assert said == (not option)


def test_a_truth_with_no_painted_slice_names_the_option(segment, capsys):
    save_stack("queries/b.tif", *[scene(0, 0)[0]] * 2), save_stack("truth/b.tif", BLANK, BLANK)
    assert segment("queries --truth truth --out out") == 1
    assert "add --negatives" in capsys.readouterr().err
