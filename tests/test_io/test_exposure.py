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
    if request.param == "8 bits":
        example = (example // 14).astype(np.uint8)
    return Look.of_all([show(example).look()])


def count(values, look):
    """The regions that are a third as bright as the examples' cells, or more."""
    level = look.middle + (look.high - look.middle) / 3
    return (
        cv2.connectedComponents((show(values, look).pixels[..., 0] > level).view(np.uint8))[0] - 1
    )


@given(SEEDS, st.floats(-4, 4.8))
def test_a_blank_frame_stays_blank_at_any_brightness(look, seed, power):
    picture = show(well(seed, 0, background=10**power), look).pixels
    assert picture.max() < look.middle + 12 * look.noise
    assert abs(np.median(picture) - look.middle) < 3 and picture.std() < 2 * look.noise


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


def test_dark_objects_on_a_bright_ground_and_a_frame_that_they_fill():
    def plate(share):
        light = np.full((160, 160), 3000)
        light[: int(160 * share)] = 1000
        return np.random.default_rng(0).poisson(light)

    example = show(plate(0.2))
    dark, bright = example.pixels[:20].mean(), example.pixels[-20:].mean()
    blank, full = (show(plate(share), Look.of_all([example.look()])).pixels for share in (0, 0.8))
    assert [blank.mean(), full[:20].mean(), full[-20:].mean()] == pytest.approx(
        [bright, dark, bright], abs=20
    )
