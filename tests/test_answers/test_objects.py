"""Finding, splitting, measuring and outlining the objects of a label map."""

import math

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw
from pycocotools import mask as rle_tools
from skimage import draw, measure
from support import real_data

from mmfewshot_ext.io.annotations.annotation_set import Annotations
from mmfewshot_ext.labelling.segment.exports.outlines import Outline
from mmfewshot_ext.labelling.segment.measures import Ruler, given_pixel_size
from mmfewshot_ext.labelling.segment.objects import NECKS, choose_necks, find_objects


@st.composite
def label_maps(pick):
    """Two classes, from single specks to blobs with holes and islands."""
    random = np.random.default_rng(pick(st.integers(0, 2**32)))
    shape, blur = random.integers(1, 28, 2), int(random.integers(1, 5))
    noise = cv2.blur(random.random(shape), (blur, blur))
    return np.digitize(noise, np.sort(random.uniform(0.2, 0.7, 2))).astype(np.uint8)


def painted(each, shape):
    canvas, (x1, y1, x2, y2) = np.zeros(shape, np.uint8), each.box
    canvas[y1:y2, x1:x2] = each.mask
    return canvas


def discs(*centres, radius=20, shape=(60, 120)):
    """Each disc has a number of its own."""
    numbers = np.zeros(shape, np.uint8)
    for number, centre in enumerate(centres, 1):
        numbers[draw.disk(centre, radius, shape=shape)] = number
    return numbers


def measured(labels, label=1, pixel_size=None):
    ruler = Ruler({label: "a"}, {}, given_pixel_size(pixel_size))
    objects = ruler.find(labels)
    return zip(objects, ruler.rows(objects, labels.shape, None), strict=True)


def count(mask, neck=NECKS[0]):
    return len(list(find_objects((mask > 0).astype(np.uint8), {1: neck})))


@given(label_maps(), st.sampled_from([None, *NECKS]))
def test_every_marked_pixel_is_in_exactly_one_connected_object(labels, neck):
    total = np.zeros(labels.shape, int)
    for each in find_objects(labels, {1: neck, 2: neck}):
        total += each.label * painted(each, labels.shape)
        assert measure.label(each.mask).max() == 1
    np.testing.assert_array_equal(total, labels)


@given(label_maps())
def test_each_outline_covers_exactly_its_object_in_its_tools(labels):
    size = labels.shape

    def as_coco_paints(points):
        return rle_tools.decode(rle_tools.frPyObjects([points.ravel().tolist()], *size))[..., 0]

    for each in find_objects(labels, {1: None, 2: None}):
        outline, as_labelme_paints = Outline(each), Image.new("L", size[::-1])
        ImageDraw.Draw(as_labelme_paints).polygon(outline.on_pixels().ravel().tolist(), 1, 1)
        assert len(outline.on_pixels()) > 2
        for result in (
            as_labelme_paints,
            as_coco_paints(outline.between_pixels()),
            as_coco_paints(outline.inside_pixels()),
            cv2.fillPoly(np.zeros_like(labels), [outline.inside_pixels().astype(np.int32)], 1),
        ):
            np.testing.assert_array_equal(result, painted(each, size))


@given(label_maps())
def test_the_measures_are_those_of_regionprops(labels):
    for each, row in measured(labels, 2, 0.5):
        (region,) = measure.regionprops(painted(each, labels.shape))
        assert (row["y1"], row["x1"], row["y2"], row["x2"]) == region.bbox
        expected = dict(
            area=region.area / 4,
            centre_x=(region.centroid[1] + 0.5) / 2,
            centre_y=(region.centroid[0] + 0.5) / 2,
            perimeter=region.perimeter_crofton / 2,
            diameter=region.equivalent_diameter_area / 2,
            major_axis=region.axis_major_length / 2,
            minor_axis=region.axis_minor_length / 2,
            eccentricity=region.eccentricity,
            solidity=region.solidity,
        )
        assert {key: row[key] for key in expected} == pytest.approx(expected, abs=1e-3)


def test_the_measures_of_known_shapes():
    labels = discs((30, 30))
    labels[draw.ellipse(30, 90, 8, 28, rotation=math.radians(30))] = 1  # its right end is higher
    labels[-2:, :4] = 1
    disc, ellipse, corner = (row for _, row in measured(labels))
    assert (disc["diameter"], disc["circularity"]) == pytest.approx((40, 1), rel=0.02)
    assert ellipse["angle"] == pytest.approx(30, abs=1) and ellipse["circularity"] < 0.65
    assert [row["at_border"] for row in (disc, ellipse, corner)] == [0, 0, 1]
    assert (corner["width"], corner["height"], corner["centre_x"]) == (4, 2, 2)


@pytest.mark.parametrize("scale", [0.4, 1, 6])
def test_discs_are_split_at_any_size_and_a_bar_or_a_ring_is_not(scale):
    def resized(mask):
        return cv2.resize((mask > 0) * 1.0, None, fx=scale, fy=scale) > 0.5

    row = resized(discs((30, 25), (30, 58), (30, 92)))
    assert (count(row, None), count(row)) == (1, 3)
    bar = cv2.line(np.zeros((60, 120), np.uint8), (15, 15), (105, 45), 1, 20)
    ring = discs((30, 30), radius=28) - discs((30, 30), radius=8)
    assert count(resized(bar)) == count(resized(ring)) == 1


def necks_of(*masks, instances=True):
    annotations = Annotations(masks, instances=instances)
    return choose_necks(annotations.read(i, mask.shape, "") for i, mask in enumerate(masks))


def test_the_examples_say_whether_and_how_readily_to_split():
    touching, apart = discs((30, 30), (30, 62)), discs((30, 30), (30, 80))
    assert necks_of(apart) == necks_of(touching, instances=False) == {}
    assert necks_of(apart, touching) == {1: NECKS[0]}
    waisted = np.vstack([discs((30, 30), (30, 54)) > 0, 2 * discs((30, 30), (30, 68))])
    (neck,) = necks_of(waisted.astype(np.uint8)).values()
    assert (count(waisted), count(waisted, neck)) == (4, 3)


def test_real_nuclei_are_counted_within_eight_percent():
    folder, errors = real_data("domains", "segmentation", "dsb_nuclei"), []
    for path in sorted((folder / "instances").iterdir())[20:]:
        true = len(np.unique(Image.open(path))) - 1
        errors.append(abs(count(np.array(Image.open(folder / "masks" / path.name))) / true - 1))
    assert len(errors) == 10 and np.median(errors) <= 0.08


@given(st.floats(0, math.pi), st.integers(3, 15))
def test_a_bar_has_its_length_and_thickness_at_any_angle(angle, thickness):
    labels = np.zeros((340, 340), np.uint8)
    corners = cv2.boxPoints(((170.3, 170.3), (300, thickness), math.degrees(angle)))
    labels[draw.polygon(*corners.T[::-1])] = 1
    ((_, row),) = measured(labels)
    assert (row["length"], row["thickness"]) == pytest.approx((300, thickness), rel=0.08)


def test_length_adds_up_branches_but_not_a_rough_edge():
    labels = np.zeros((200, 300), np.uint8)
    cv2.polylines(
        labels, [np.array([[20, 50], [280, 90]]), np.array([[150, 70], [110, 180]])], False, 1, 7
    )
    ((_, smooth),) = measured(labels)
    labels[
        cv2.dilate(labels, np.ones((3, 3))) > np.random.default_rng(0).random(labels.shape) * 3
    ] = 1
    rough = max((row for _, row in measured(labels)), key=lambda row: row["area"])
    assert [smooth["length"], rough["length"]] == pytest.approx([263 + 117 + 3 * 3.5] * 2, rel=0.06)
    hairpin = np.ones((4, 80), np.uint8)
    hairpin[1:3, 1:] = 0
    assert next(measured(hairpin))[1]["length"] == pytest.approx(160, rel=0.06)
    ((_, disc),) = measured(discs((30, 30)), pixel_size=2)
    assert disc["length"] == pytest.approx(80, rel=0.1)
