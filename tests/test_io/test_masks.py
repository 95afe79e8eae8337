import io

import cv2
import numpy as np
import pytest
import tifffile
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.io.annotations.annotation_set import Annotations
from mmfewshot_ext.io.annotations.masks import parse_value
from mmfewshot_ext.visualization.drawing import PALETTE

seeded = settings(derandomize=True, deadline=None, max_examples=25, database=None)


def read(*masks, **options):
    """The classes, and each mask as a label map."""
    annotations, maps = Annotations(masks, **options), []
    for index, mask in enumerate(masks):
        size = mask.shape[:2] if isinstance(mask, np.ndarray) else mask.size[::-1]
        maps.append(annotations.read(index, size, "image").label_map())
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
    "ImageJ's inverting table": lambda m: paletted(m * 255, np.arange(255, -1, -1).repeat(3)),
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
    assume((mask == 255).sum() <= ((mask > 0) & (mask < 255)).sum())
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
        ([(0, 1), (255, 0)], {255: "a"}, {1: "a"}, [(0, 1), (1, 0)]),
        ([(0, 1, 255, 255, 255)], {1: "a"}, {1: "a"}, [(0, 1, 255, 255, 255)]),
        ([(1, 1), (0, 255)], {1: "a"}, {1: "a"}, [(1, 1), (0, 255)]),
        ([(85, 255), (170, 255)], ["a", "b", "c"], {1: "a", 2: "b", 3: "c"}, [(1, 3), (2, 3)]),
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


def encodings(rgb):
    """Ways to save one mask that lose nothing, each as a function of a random generator."""

    def as_palette(random, kind="PNG"):
        colours, indices = np.unique(rgb.reshape(-1, 3), axis=0, return_inverse=True)
        order = random.permutation(len(colours))
        image = Image.fromarray(order[indices].reshape(rgb.shape[:2]).astype(np.uint8))
        image.putpalette(colours[np.argsort(order)].tobytes())
        return saved(image, kind)

    forms = [
        lambda _: saved(rgb),
        lambda _: saved(rgb, "BMP"),
        lambda _: saved(rgb, "WEBP", lossless=True),
        lambda _: saved(np.dstack([rgb, np.full_like(rgb[..., 0], 255)])),
        lambda _: saved(np.dstack([rgb, rgb.any(2) * np.uint8(255)])),
        lambda _: rgb[..., ::-1].astype(np.uint16) * 257,
        lambda _: rgb[..., ::-1].astype(np.int32),
        as_palette,
        as_palette,
        lambda random: as_palette(random, "GIF"),
    ]
    if (rgb == rgb[..., :1]).all():
        forms += [lambda _: saved(rgb[..., 0]), lambda _: saved(rgb[..., 0] * np.uint16(257))]
    return forms


def seen(masks):
    """What a model gets, apart from the classes' numbers, or that the masks are refused."""
    try:
        classes, maps = read(*masks)
    except FewShotError:
        return "refused"
    whole = np.stack(maps)
    return {(whole == label).tobytes() for label in classes}, (whole == 255).tobytes()


GREYS = [(level,) * 3 for level in (0, 1, 2, 7, 100, 200, 255)]
COLOURS = [(0, 0, 0), (128, 0, 0), (0, 128, 0), (60, 16, 152), (155,) * 3, (224, 224, 192)]


@settings(seeded, max_examples=200)
@given(st.sampled_from([GREYS, COLOURS]), st.integers(1, 3), st.integers(0, 2**32))
def test_no_lossless_encoding_changes_what_the_model_sees(choice, count, seed):
    random = np.random.default_rng(seed)
    colours = random.choice(np.array(choice, np.uint8), 3, replace=False)
    masks = [colours[stripes(*random.integers(0, 3, 4))] for _ in range(count)]
    encoded = [random.choice(encodings(mask))(random) for mask in masks]
    assert seen(encoded) == seen([saved(mask) for mask in masks])


def test_a_shared_palette_keeps_its_indices_and_any_other_is_read_by_colour():
    voc = np.zeros((256, 3), np.uint8)
    voc[[7, 15, 255]] = (128, 128, 128), (192, 128, 128), (224, 224, 192)
    classes, maps = read(paletted(stripes(0, 7), voc), paletted(stripes(15, 255, 255, 255), voc))
    assert classes == {7: "7", 15: "15"} and tuple(maps[1][0, ::8]) == (15, 255, 255, 255)
    assert read(paletted(stripes(0, 7), voc))[0] == {7: "7"}
    land = paletted(stripes(0, 1), [(60, 16, 152), (132, 41, 246)])
    assert read(land)[0] == {1: "#3c1098", 2: "#8429f6"}
    assert tuple(read(land, classes={1: "land"})[1][0][0, ::8]) == (0, 1)
    assert read(paletted(stripes(0, 1, 2), np.zeros((3, 3))))[0] == {1: "1", 2: "2"}


@pytest.mark.parametrize("grey, classes", [((1, 2), {1: "1", 2: "2"}), ((0, 255), {1: "object"})])
def test_a_result_can_join_the_grey_masks_that_it_came_from(grey, classes):
    found, (_, labels) = read(saved(stripes(*grey)), paletted(stripes(0, 1), PALETTE))
    assert found == classes and np.array_equal(labels, stripes(0, 1))


def test_the_origin_of_each_name_is_known():
    mask = coloured(stripes(0, 1, 2), (0, 0, 0), (255, 0, 0), (0, 255, 0))
    annotations = Annotations([mask], ["disc", "square"])
    assert annotations.classes == {1: "disc", 2: "square"}
    assert annotations.origins == {1: "colour #00ff00", 2: "colour #ff0000"}
    notes = Annotations([stripes(0, 1, 2, 255)], {1: "a"}).notes
    assert notes == [
        "Ignored in the masks: value 255 (64 pixels)",
        "Read as background: value 2 (64 pixels)",
    ]


@pytest.mark.parametrize("dtype", ["bool", "uint8"])
def test_a_tiff_mask_is_read_by_its_values_whichever_is_shown_white(tmp_path, dtype):
    mask = stripes(0, 1, 0)
    tifffile.imwrite(tmp_path / "a.tif", (mask * 255).astype(dtype), photometric="miniswhite")
    annotation = Annotations([tmp_path / "a.tif"]).read(0, mask.shape, "image")
    assert np.array_equal(annotation.mask(1), mask)


@pytest.mark.parametrize("ids", [[0, 1, 2], [0, 255, 3, 9], [0, *range(70000, 73000)]])
def test_instances_are_one_class_and_stay_apart(ids):
    mask = np.array([ids], np.int32).repeat(2, 0)
    annotations = Annotations([mask], ["cell"], instances=True)
    annotation = annotations.read(0, mask.shape, "image")
    assert annotations.classes == {1: "cell"} and np.array_equal(annotation.mask(1), mask > 0)
    assert np.array_equal(annotation.object_map(), np.searchsorted(sorted(ids), mask))


def with_strays(mask, value):
    mask = mask.repeat(6, 0).repeat(6, 1)
    mask[2:5, 2:5] = value
    return mask


@pytest.mark.parametrize("value, stray", [(1, 2), (200, 1), (100, 101)])
def test_stray_pixels_are_no_class(value, stray):
    classes, (labels,) = read(with_strays(stripes(0, value), stray))
    (label,) = classes
    assert (labels == label).sum() == 48 * 48 and (labels == 255).sum() == 9


def two_blurred_colours():
    sharp = np.array([(0, 0, 0), (255, 0, 0), (0, 255, 0)], np.uint8)[stripes(0, 1, 2, 0)]
    return cv2.GaussianBlur(sharp.repeat(8, 0).repeat(2, 1), (0, 0), 1)


def thin_class_beside_ignore():
    mask = stripes(0, 0, 0, 255)
    mask[:, 3] = 100
    return mask


@pytest.mark.parametrize(
    "masks, names, message",
    [
        ([stripes(0, 128, 255)], None, r"masks\[0\], 255 .white. may be a class.* 0, 128, 255"),
        ([stripes(0, 128, 255)], ["a"], "may be a class"),
        ([stripes(0, 85, 255), stripes(0, 170, 255)], None, "may be a class.* 0, 85, 170, 255"),
        ([thin_class_beside_ignore()], None, "values are 0, 100, 255"),
        ([coloured(stripes(0, 1), (255,) * 3, (255, 0, 0))], None, "values are 0, 255, #ff0000"),
        ([stripes(1, 2), stripes(0, 255)], None, r"masks\[1\], 255 .* 0, 1, 2, 255"),
        ([with_strays(stripes(0, 255), 1)], None, "may be a class"),
        ([with_strays(stripes(0, 255), 1)], ["a"], "may be a class"),
        ([two_blurred_colours()], None, "the blur between two others|there are .* values"),
        ([stripes(*range(300))], None, "there are 29. values.*--instances"),
        ([saved(stripes(0, 1, 0, 2).repeat(2, 1), "JPEG", quality=100)], None, "JPEG cannot"),
        ([saved(np.eye(3, dtype="u1")[stripes(0, 1).repeat(4, 1)] * 255, "JPEG")], None, "JPEG"),
        ([saved(stripes(0, 100, 250).repeat(2, 1), "JPEG")], None, "JPEG cannot hold a label"),
        ([stripes(0, 0)], None, r"No pixel is marked in masks\[0\]"),
        ([stripes(0, 1, 255)], ["a", "b"], r"masks\[0\], the class b has no pixels"),
        ([stripes(1, 2, 3)], ["a", "b"], "names a, b do not match.* 0, 1, 2, 3"),
        ([stripes(8, 255)], ["a", "b"], "names a, b do not match.* 0, 8, 255"),
        ([stripes(1, 2)], ["a", "a"], "a name is given twice"),
        ([stripes(0, 1)], {0: "road"}, "cannot name the value 0"),
    ],
)
def test_what_is_unclear_stops(masks, names, message):
    with pytest.raises(FewShotError, match=message):
        read(*masks, classes=names)


@pytest.mark.parametrize("background, cell", [(1, 2), (2, 1), (255, 1), (1, 255), (128, 255)])
def test_naming_another_background_leaves_0_unmarked(background, cell):
    strokes = np.uint8([[0, background, cell]]).repeat(8, 0).repeat(8, 1)
    classes, (labels,) = read(strokes, classes={background: "Background", cell: "cell"})
    assert list(classes.values()) == ["cell"]
    assert labels[0, ::8].tolist() == [255, 0, *classes]
