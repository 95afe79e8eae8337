"""The shipped DBAM weights, on scikit-image's photographs. This downloads DINOv2-S."""

import runpy

import numpy as np
import pytest
from skimage import data, draw
from support import ROOT

from mmfewshot_ext.apis import FewShotSegInferencer
from mmfewshot_ext.engine.config.catalog import load_config, shipped_weights

NAME = "dbam_dinov2-s_pascal-5i"
# By fold: the IoU of the coins from other coins, and the confidence from those and from a cat.
PINNED = {
    0: (97.74, 0.9926, 0.3648),
    1: (97.72, 0.9930, 0.1778),
    2: (97.65, 0.9902, 0.2409),
    3: (97.73, 0.9906, 0.1872),
}


@pytest.mark.parametrize("fold", PINNED)
def test_coins_are_found_from_coins_and_not_from_a_cat(fold):
    assert shipped_weights(load_config(NAME, {"fold": fold})).stat().st_size < 3e6
    segment = FewShotSegInferencer(NAME, cfg_options={"fold": fold} if fold else None)
    photo = data.coins()
    coins = runpy.run_path(str(ROOT / "examples/make_coins.py"))["coin_mask"](photo)
    example, query = np.s_[:151, :195], np.s_[151:, 190:]
    cat = data.chelsea()
    face = np.zeros(cat.shape[:2], bool)
    face[draw.ellipse(150, 230, 140, 150)] = True

    def found(image, mask):
        result = segment(photo[query], segment.encode_support([image], [mask]))
        (confidence,) = result["confidences"][0].values()
        return result["predictions"][0] > 0, confidence

    right, from_coins = found(photo[example], coins[example])
    wrong, from_cat = found(cat[..., ::-1].copy(), face)
    iou = 100 * (right & coins[query]).sum() / (right | coins[query]).sum()
    assert not wrong.any()
    assert (iou, from_coins, from_cat) == pytest.approx(PINNED[fold], rel=2e-3)
