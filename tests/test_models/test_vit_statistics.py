"""The statistics that the default classifier takes of each block, against NumPy's."""

import numpy as np
import pytest
import torch

from mmfewshot_ext.models.classifiers import ViTStatistics


def backbone():
    torch.manual_seed(0)
    tiny = dict(depth=1, embed_dim=24, num_heads=1, frozen=True)
    return ViTStatistics("vit_small_patch14_dinov2.lvd142m", 56, [1], **tiny)


@pytest.mark.parametrize(("rows", "columns"), [(4, 4), (3, 6)])
def test_the_moments_are_weighted_towards_the_centre(rows, columns):
    model, image = backbone(), torch.randn(1, 3, 14 * rows, 14 * columns)
    tokens = model.net.forward_features(image)[0].numpy()
    y, x = np.meshgrid(*((np.arange(n) + 0.5) / n - 0.5 for n in (rows, columns)), indexing="ij")
    weights = np.exp(-(x**2 + y**2) / (2 * 0.3**2)).ravel()
    mean = np.average(tokens[1:], 0, weights)
    second, third = (np.average((tokens[1:] - mean) ** power, 0, weights) for power in (2, 3))
    expected = [tokens[0], mean, np.sqrt(second), third / second]
    np.testing.assert_allclose(model(image)[0][0, 0], expected, atol=1e-4)


def test_patches_that_do_not_vary_give_finite_statistics():
    assert backbone()(torch.zeros(1, 3, 14, 14))[0].isfinite().all()
