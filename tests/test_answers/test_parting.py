"""Objects that touch are parted along the rims that a model predicts."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from mmengine.structures import PixelData
from mmseg.structures import SegDataSample
from skimage import measure

from mmfewshot_ext.apis import FewShotSegInferencer, Support
from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.labelling.segment.object_scores import compare_objects
from mmfewshot_ext.labelling.segment.parting import part_objects, rim_mask


def paving(seed, side=160):
    """Nine stones with no gap and no waist between them, each with a number of its own."""
    random = np.random.default_rng(seed)
    centres = np.mgrid[1:4, 1:4].reshape(2, -1).T * side / 4 + random.uniform(-9, 9, (9, 2))
    distances = np.linalg.norm(
        np.moveaxis(np.mgrid[:side, :side], 0, 2)[:, :, None] - centres, axis=3
    )
    ids = np.zeros((side, side), np.uint8)
    inner = slice(side // 8, -side // 8)
    ids[inner, inner] = distances.argmin(2)[inner, inner] + 1
    return ids


def score(found, true):
    return compare_objects(found, true.astype(int), np.zeros(true.shape, bool))


@given(st.integers(0, 999))
def test_true_rims_give_the_true_objects_and_a_speck_is_cleared(seed):
    ids = paving(seed)
    labels = (ids > 0).astype(np.uint8)
    labels[2:5, 2:5] = 1
    sample = SegDataSample(pred_sem_seg=PixelData(data=torch.from_numpy(labels)[None]))
    sample.rims, sample.view_area = {1: 255 * torch.from_numpy(rim_mask(ids) > 0).byte()}, ids.size
    labels, parts = part_objects(sample, {1: 0.03})
    assert np.array_equal(labels, ids > 0) and np.array_equal(parts > 0, ids > 0)
    assert score(parts, ids)[:3] == (9, 9, 9) and measure.label(parts).max() == 9


def test_the_default_model_parts_stones_that_have_no_waist(tmp_path):
    def photo(ids):
        shades = np.random.default_rng(int(ids.sum())).integers(140, 230, 10)
        image = np.where(ids > 0, shades[ids], 40)
        image[(np.diff(ids, axis=0, append=0) != 0) | (np.diff(ids, axis=1, append=0) != 0)] = 90
        return image.astype(np.uint8)

    try:
        segment = FewShotSegInferencer()
    except FewShotError as error:
        if "Cannot download" not in str(error):
            raise
        pytest.skip("needs the weights of DINOv2-S")
    example, query = paving(0), paving(1)
    segment.encode_support([photo(example)], [example], instances=True, size=448).save(
        tmp_path / "s"
    )
    support, out = Support.load(tmp_path / "s"), tmp_path / "out"
    (ids,) = segment(photo(query), support, out_dir=out)["ids"]
    assert score(ids, query)[:3] == (9, 9, 9)
    assert np.array_equal(segment(photo(query), support, out_dir=out)["ids"][0], ids)
    assert segment(photo(query), support, out_dir=out, split=False)["ids"][0].max() < 3
