"""Frames of more than 8 bits are shown as the examples look, whatever the camera's settings."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mmfewshot_ext.io.images import Look, to_picture
from mmfewshot_ext.io.images.decoded import Stored

SEEDS, COUNTS = st.integers(1, 999), st.integers(0, 12)
PLACES = [(x, y) for x in range(20, 160, 30) for y in range(20, 160, 30)]


def well(seed, count, exposure=1.0, background=400, bright_cell=False):
    """Photon counts of a frame with some cells."""
    light = np.zeros((160, 160))
    for place in PLACES[:count]:
        cv2.circle(light, place, 5, 2500, -1)
    if bright_cell:
        cv2.circle(light, PLACES[-1], 5, 50_000, -1)
    return np.random.default_rng(seed).poisson(exposure * (background + light)).astype(np.int64)


def show(values, look=None):
    return to_picture(Stored(values[..., None]), "a frame", examples=look)


@pytest.fixture(scope="module", params=["16 bits", "8 bits"])
def look(request):
    example = well(0, 10)
    is_cell = example > 1500
    if request.param == "8 bits":
        example = (example // 14).astype(np.uint8)
    return Look.of_all([show(example).look(is_cell, ~is_cell)])


def count(values, look):
    """The regions that are a third as bright as the examples' cells, or more."""
    level = look.ground + (look.high - look.ground) / 3
    return (
        cv2.connectedComponents((show(values, look).pixels[..., 0] > level).view(np.uint8))[0] - 1
    )


@given(SEEDS, st.floats(-4, 4.8))
def test_a_blank_frame_stays_blank_at_any_brightness(look, seed, power):
    picture = show(well(seed, 0, background=10**power), look).pixels
    assert picture.max() < look.ground + 12 * look.noise
    assert abs(np.quantile(picture, 0.1) - look.ground) < 4 and picture.std() < 2 * look.noise


@given(SEEDS, COUNTS)
def test_a_bright_cell_leaves_the_others_as_they_are(look, seed, cells):
    assert count(well(seed, cells), look) == cells
    assert count(well(seed, cells, bright_cell=True), look) == cells + 1


@given(SEEDS, COUNTS, st.floats(1 / 3, 3))
def test_another_exposure_shows_the_same_cells(look, seed, cells, exposure):
    assert count(well(seed, cells, exposure), look) == cells


@given(SEEDS, COUNTS, st.sampled_from(["i4", "u4", "f4", ">i4"]), st.integers(1, 16), st.data())
def test_no_type_gain_offset_or_hot_pixel_changes_the_picture(look, seed, cells, dtype, gain, data):
    values = well(seed, cells)
    other = values * gain + data.draw(st.integers(0 if "u" in dtype else -32768, 32768))
    other[0, 0] = 10**7
    expected, found = (
        show(each, look).pixels.astype(int) for each in (values, other.astype(dtype))
    )
    assert np.abs(found - expected)[1:].max() <= 3


@pytest.mark.parametrize("ground, objects", [(3000, 1000), (500, 4500)])
@pytest.mark.parametrize("in_example, in_query", [(0.2, 0), (0.2, 0.8), (0.65, 0.03), (0.65, 0)])
def test_ground_and_objects_keep_their_levels_however_crowded(
    ground, objects, in_example, in_query
):
    def plate(share):
        is_object = np.arange(160)[:, None].repeat(160, 1) < 160 * share
        return np.random.default_rng(0).poisson(np.where(is_object, objects, ground)), is_object

    (example, marked), (query, found) = plate(in_example), plate(in_query)
    example = show(example)
    picture = show(query, Look.of_all([example.look(marked, ~marked)])).pixels
    assert picture[~found].mean() == pytest.approx(example.pixels[~marked].mean(), abs=15)
    if in_query:
        assert picture[found].mean() == pytest.approx(example.pixels[marked].mean(), abs=25)


def test_smoothed_noise_is_still_noise_and_a_thin_line_without_noise_shows(look):
    smoothed = cv2.GaussianBlur(well(1, 0).astype(np.float32), (0, 0), 2)
    assert show(smoothed, look).pixels.std() < 2 * look.noise
    line = np.full((160, 160), 500, np.uint16)
    line[80] = 3000
    assert count(line, look) == 1
