"""Supports that the default segmentor of release 0.2.0 saved give the masks that they gave."""

import numpy as np
import pytest
import torch
from PIL import Image
from support import DATA

from mmfewshot_ext.apis import FewShotSegInferencer

STORED = DATA / "formats" / "v2"
TINY = {"pretrained": False, "depth": 4, "embed_dim": 12, "num_heads": 1}


def tiny_segmentor():
    """Each quarter of the network is one block. NumPy's old generator never changes its draws."""
    options = {f"model.backbone.{key}": value for key, value in TINY.items()}
    segment = FewShotSegInferencer("segment_dinov2-s", device="cpu", cfg_options=options)
    rng = np.random.RandomState(0)
    for _, weight in sorted(segment.model.backbone.state_dict().items()):
        spread = weight[0].numel() ** -0.5
        weight.copy_(torch.from_numpy(rng.normal(0, spread, weight.shape)))
    return segment


@pytest.mark.parametrize("size", [448, 896])
def test_a_support_gives_its_masks(size):
    support = STORED / f"default_support_{size}.safetensors"
    predicted = tiny_segmentor()(STORED / "default_query.png", support)["predictions"][0]
    expected = np.asarray(Image.open(STORED / f"default_mask_{size}.png"))
    assert 0.05 < expected.mean() < 0.95
    assert np.mean(predicted == expected) >= 0.995
