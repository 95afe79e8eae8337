import io

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.io.annotations import Annotations
from mmfewshot_ext.io.masks import parse_value
from mmfewshot_ext.visualization.drawing import PALETTE

seeded = settings(derandomize=True, deadline=None, max_examples=25, database=None)


def read(*masks, classes=None):
    """The classes, and each mask as a label map."""
    annotations, maps = Annotations(masks, classes), []
    for index, mask in enumerate(masks):
        size = mask.shape[:2] if isinstance(mask, np.ndarray) else mask.size[::-1]
        labels = np.zeros(size, np.uint8)
        for label, each in annotations.read(index, size, "image"):
            labels[each == 1], labels[each == 255] = label or 0, 255
        maps.append(labels)
    return annotations.classes, maps


def saved(image, kind="PNG", **options):
    buffer = io.BytesIO()
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    image.save(buffer, kind, **options)
    return Image.open(buffer)


def paletted(indices, colours):
    image = Image.fromarray(indices)
    image.putpalette(np.array(colours, np.uint8).tobytes())
    return saved(image)


def coloured(indices, *colours):
    return saved(np.array(colours, np.uint8)[indices])


def stripes(*values):
    return (
        np.array([values], np.uint8 if max(values) < 256 else np.uint16).repeat(8, 1).repeat(8, 0)
    )


BINARY_FORMS = {
    "0/1": saved,
    "0/255": lambda m: saved(m * 255),
    "1-bit": lambda m: saved(m > 0),
    "16-bit": lambda m: saved(m * np.uint16(65535)),
    "16-bit 0/1": lambda m: saved(m.astype(np.uint16)),
    "palette": lambda m: paletted(m, PALETTE),
    "web palette": lambda m: saved(Image.fromarray(m * 255).convert("RGB").convert("P")),
    "white first": lambda m: paletted(1 - m, [(255, 255, 255), (0, 0, 0)]),
    "red first": lambda m: paletted(1 - m, [(255, 0, 0), (0, 0, 0)]),
    "GIF": lambda m: saved(m * 255, "GIF"),
    "RGB": lambda m: coloured(m, (0, 0, 0), (255, 255, 255)),
    "RGB 0/1": lambda m: coloured(m, (0, 0, 0), (1, 1, 1)),
    "dark red": lambda m: coloured(m, (0, 0, 0), (128, 0, 0)),
    "RGBA": lambda m: coloured(m, (0, 0, 0, 255), (255, 255, 255, 255)),
    "alpha": lambda m: coloured(m, (255, 255, 255, 0), (255, 255, 255, 255)),
    "black paint": lambda m: coloured(m, (0, 0, 0, 0), (0, 0, 0, 255)),
    "thin paint": lambda m: coloured(m, (9, 9, 9, 0), (0, 200, 0, 100)),
    "grey and alpha": lambda m: coloured(m, (0, 0), (255, 255)),
    "bool array": lambda m: m > 0,
    "float array": lambda m: m.astype(float),
    "int array": lambda m: m.astype(np.int64)[..., None] * 255,
}
shapes = st.tuples(st.integers(2, 12), st.integers(2, 12))


@pytest.mark.parametrize("form", BINARY_FORMS)
@seeded
@given(arrays(np.uint8, shapes, elements=st.integers(0, 1)))
def test_every_form_of_a_binary_mask_reads_the_same(form, mask):
    mask[0, :2] = 0, 1
    classes, (labels, negative) = read(BINARY_FORMS[form](mask), np.zeros_like(mask))
    assert classes == {1: "object"}
    assert np.array_equal(labels, mask) and not negative.any()


@pytest.mark.parametrize(
    "form",
    [
        saved,
        lambda m: paletted(m, PALETTE),
        lambda m: saved(np.dstack([m] * 3)),
        lambda m: saved(m.astype(np.uint16)),
        lambda m: saved(np.where(m == 255, 65535, m.astype(np.uint16))),
    ],
)
@seeded
@given(arrays(np.uint8, shapes, elements=st.integers(0, 63) | st.just(255)))
def test_a_label_map_keeps_its_values_however_thin_its_classes(form, mask):
    mask[0, :2] = 7, 2
    classes, (labels,) = read(form(mask))
    assert classes == {v: str(v) for v in np.unique(mask).tolist() if v not in (0, 255)}
    assert np.array_equal(labels, mask)


def blurred(mask, sigma):
    return cv2.GaussianBlur(mask * 255, (0, 0), sigma)


def in_red(level):
    return np.dstack([level, 0 * level, 0 * level])


SOFT_FORMS = {
    "blur": lambda m, x: saved(blurred(m, 0.4 + 2 * x)),
    "blur, 16-bit": lambda m, x: saved(blurred(m, 0.4 + 2 * x) * np.uint16(257)),
    "blur, float": lambda m, x: blurred(m, 0.4 + 2 * x) / 255,
    "blur, red": lambda m, x: saved(in_red(blurred(m, 0.4 + 2 * x))),
    "blur, alpha": lambda m, x: saved(np.dstack([0 * m] * 3 + [blurred(m, 0.4 + 2 * x)])),
    "blur, palette": lambda m, x: saved(Image.fromarray(blurred(m, 1 + x)).quantize(32)),
    "JPEG": lambda m, x: saved(m * 255, "JPEG", quality=int(30 + 70 * x)),
    "JPEG, red": lambda m, x: saved(in_red(m * 255), "JPEG", quality=int(60 + 40 * x)),
    "JPEG, decoded": lambda m, x: np.array(saved(m * 255, "JPEG", quality=int(30 + 70 * x))),
}


@pytest.mark.parametrize("form", SOFT_FORMS)
@seeded
@given(st.integers(24, 40), st.integers(9, 20), st.booleans(), st.floats(0, 1))
def test_soft_masks_differ_only_at_the_edge(form, centre, radius, square, strength):
    y, x = np.ogrid[-centre : 64 - centre, -32:40]
    mask = ((np.maximum(abs(y), abs(x)) if square else np.hypot(y, x)) < radius).astype(np.uint8)
    classes, (labels,) = read(SOFT_FORMS[form](mask, strength))
    edge = cv2.morphologyEx(mask, cv2.MORPH_GRADIENT, np.ones((5, 5), np.uint8))
    assert classes == {1: "object"}
    assert not (labels != mask)[edge == 0].any()
    assert abs(int(labels.sum()) / mask.sum() - 1) < 0.15


def test_an_object_with_thin_parts_is_still_soft_after_shrinking():
    mask = np.zeros((64, 64), np.uint8)
    mask[9:41, 9:41] = mask[20, 41:] = 255
    labels = read(cv2.resize(mask, (32, 32)))[1][0]
    assert labels[5:20, 5:20].all() and labels[10, 21:].all() and not labels[22:].any()


def test_a_photos_cut_out_is_its_mask():
    mask = stripes(0, 1, 1, 1)
    photo = np.random.default_rng(0).integers(0, 256, (*mask.shape, 3), np.uint8)
    assert np.array_equal(read(saved(np.dstack([photo, mask * 255])))[1][0], mask)


@pytest.mark.parametrize(
    "masks, names, classes, expected",
    [
        ([(0, 1), (255, 0)], None, {1: "object"}, [(0, 1), (1, 0)]),
        ([(0, 1, 255)], None, {1: "object"}, [(0, 1, 255)]),
        ([(0, 15, 255)], None, {15: "15"}, [(0, 15, 255)]),
        ([(0, 1), (0, 2)], None, {1: "1", 2: "2"}, [(0, 1), (0, 2)]),
        ([(0, 100, 200)], None, {100: "100", 200: "200"}, [(0, 100, 200)]),
        ([(0, 1000, 300)], None, {1: "300", 2: "1000"}, [(0, 2, 1)]),
        ([(0, 255)], ["cat"], {1: "cat"}, [(0, 1)]),
        ([(0, 1, 2)], ["background", "a", "b"], {1: "a", 2: "b"}, [(0, 1, 2)]),
        ([(1, 2), (0, 255)], ["a", "b"], {1: "a", 2: "b"}, [(1, 2), (0, 255)]),
        ([(0, 128, 255)], ["a", "b"], {1: "a", 2: "b"}, [(0, 1, 2)]),
        ([(0, 128, 255)], ["a"], {1: "a"}, [(0, 1, 255)]),
        ([(0, 128, 255)], {128: "a"}, {128: "a"}, [(0, 128, 255)]),
        ([(0, 128, 255)], {255: "a"}, {1: "a"}, [(0, 0, 1)]),
        ([(8, 12, 15)], {12: "dog", 8: "cat"}, {8: "cat", 12: "dog"}, [(8, 12, 0)]),
    ],
)
def test_what_values_mean(masks, names, classes, expected):
    found, maps = read(*(stripes(*values) for values in masks), classes=names)
    assert found == classes
    assert [tuple(labels[0, ::8]) for labels in maps] == expected


def test_a_colour_is_one_class_in_all_masks():
    red, green, border = (128, 0, 0), (0, 128, 0), (224, 224, 192)
    both = coloured(stripes(0, 1, 2, 3), (0, 0, 0), red, green, border)
    in_bgr = np.array([(0, 0, 0), red[::-1]], np.uint8)[stripes(0, 1)]
    classes, maps = read(both, in_bgr)
    assert classes == {1: "#008000", 2: "#800000"}
    assert [tuple(labels[0, ::8]) for labels in maps] == [(0, 2, 1, 255), (0, 2)]
    assert read(both, classes={parse_value("#800000"): "roof"})[0] == {1: "roof"}


def thin_class_beside_ignore():
    mask = stripes(0, 0, 0, 255)
    mask[:, 3] = 100
    return mask


@pytest.mark.parametrize(
    "masks, names, message",
    [
        ([stripes(0, 128, 255)], None, r"masks\[0\] may be a soft .* values are 128, 255"),
        ([thin_class_beside_ignore()], None, "its values are 100, 255"),
        ([coloured(stripes(0, 1), (255,) * 3, (255, 0, 0))], None, "values are 255, #ff0000"),
        ([stripes(1, 2), stripes(0, 255)], None, r"masks\[1\] holds only 255.* 0, 1, 2, 255"),
        ([saved(stripes(0, 100, 250).repeat(2, 1), "JPEG")], None, "JPEG cannot hold a label"),
        ([stripes(0, 0)], None, r"No pixel is marked in masks\[0\]"),
        ([stripes(0, 1, 255)], ["a", "b"], r"class b has no pixels in masks\[0\]"),
        ([stripes(1, 2, 3)], ["a", "b"], "names a, b, but.* 0, 1, 2, 3"),
        ([stripes(8, 255)], ["a", "b"], "names a, b, but.* 0, 8, 255"),
        ([stripes(1, 2)], ["a", "a"], "a name is given twice"),
        ([stripes(0, 1)], {0: "road"}, "cannot name the value 0"),
    ],
)
def test_what_is_unclear_stops(masks, names, message):
    with pytest.raises(FewShotError, match=message):
        read(*masks, classes=names)
