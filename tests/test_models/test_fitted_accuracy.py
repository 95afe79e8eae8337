"""The default segmentor with its real weights, on scikit-image's public-domain samples."""

import cv2
import numpy as np
import pytest
from skimage import data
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
