"""The default segmentor with its real weights, on scikit-image's public-domain samples."""

import cv2
import numpy as np
import pytest
from scipy import ndimage
from skimage import data, feature
from support import real_data

from mmfewshot_ext.apis import FewShotSegInferencer


@pytest.fixture(scope="module")
def segment():
    real_data()  # the switch for tests that may download
    return FewShotSegInferencer("segment_dinov2-s")


def cracked_gravel(seed):
    """One half of the gravel sample, with winding cracks of two or three pixels drawn on it."""
    rng = np.random.default_rng(seed)
    ground = 90 + data.gravel()[:, 256 * seed : 256 * (seed + 1)].T / 2
    mask = np.zeros(ground.shape, np.uint8)
    for row in (70, 180):
        headings = np.convolve(rng.normal(0, 1.2, 90), np.ones(4) / 4, "same")
        path = np.cumsum(7 * np.stack([np.cos(headings), np.sin(headings)], 1), 0)
        cv2.polylines(mask, [(path + np.array([0, row])).astype(np.int32)], False, 1, 2)
    image = ground * (1 - 0.45 * cv2.GaussianBlur(mask.astype(float), (0, 0), 0.8))
    return cv2.cvtColor(image.astype(np.uint8), cv2.COLOR_GRAY2BGR), mask


def test_cracks_are_drawn_at_their_own_width_and_only_where_there_are_any(segment):
    (example, mask), (query, truth) = cracked_gravel(0), cracked_gravel(1)
    support = segment.encode_support([example], [mask])
    sound = cv2.cvtColor(90 + data.gravel()[:, 256:].T // 2, cv2.COLOR_GRAY2BGR)
    predicted, nothing = segment([query, sound], support)["predictions"]
    iou = (predicted & truth).sum() / (predicted | truth).sum()
    assert iou > 0.7
    assert 0.8 < predicted.sum() / truth.sum() < 1.25
    assert nothing.mean() < 0.001


def test_bright_objects_on_black_do_not_teach_that_a_bright_slide_is_all_object(segment):
    grey = data.coins()
    truth = ndimage.binary_fill_holes(feature.canny(grey))
    truth = ndimage.binary_opening(truth, iterations=3)
    image = cv2.cvtColor(grey, cv2.COLOR_GRAY2BGR)
    support = segment.encode_support([image[:150]], [truth[:150]])
    predicted = segment(255 - image[150:], support)["predictions"][0]
    assert (predicted & truth[150:]).sum() / (predicted | truth[150:]).sum() > 0.75


def stones(seed):
    """Discs on gravel that differ only in being dark (1) or bright (2)."""
    rng, labels = np.random.default_rng(seed), np.zeros((256, 256), np.uint8)
    for place, label in enumerate(rng.permutation([1, 2] * 8)):
        centre = np.array(divmod(place, 4)) * 64 + rng.integers(24, 40, 2)
        cv2.circle(labels, centre.tolist(), 18, int(label), -1)
    image = 96 + data.gravel()[256 * seed :][:256, :256] // 4 + np.int16([0, -80, 80])[labels]
    return cv2.cvtColor(image.astype(np.uint8), cv2.COLOR_GRAY2BGR), labels


def test_dark_objects_are_still_told_from_bright_ones(segment):
    (example, labels), (query, truth) = stones(0), stones(1)
    predicted = segment(query, segment.encode_support([example], [labels == 1]))["predictions"][0]
    assert (predicted & (truth == 1)).sum() / (predicted | (truth == 1)).sum() > 0.9
