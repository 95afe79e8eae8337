"""Weights in the format from before PyTorch 1.6 open, and run nothing."""

import os

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mmfewshot_ext.engine.checkpoints.checkpoint import read_tensors
from mmfewshot_ext.engine.checkpoints.old_torch_files import STORAGE_TYPES
from mmfewshot_ext.errors import FewShotError


def save(contents, folder):
    torch.save(contents, folder / "old.pth", _use_new_zipfile_serialization=False)
    return folder / "old.pth"


@given(st.sampled_from(list(STORAGE_TYPES.values())), st.integers(0, 4), st.integers(1, 40))
def test_tensors_and_their_views_come_back_unless_cut_short(tmp_path_factory, dtype, start, cut):
    whole = torch.arange(24).reshape(4, 6).to(dtype)
    state = torch.nn.BatchNorm1d(2).state_dict()
    contents = dict(whole=whole, view=whole[start:, ::2].T, state=state, epoch=3)
    path = save(contents, tmp_path_factory.getbasetemp())
    torch.testing.assert_close(read_tensors(path), contents, rtol=0, atol=0)
    path.write_bytes(path.read_bytes()[:-cut])
    with pytest.raises(FewShotError, match="truncated"):
        read_tensors(path)


def test_code_is_refused_and_not_run(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with pytest.raises(FewShotError, match="only tensors and plain data"):
        read_tensors(save({"weights": MakesFolder()}, tmp_path))
    assert not (tmp_path / "made").exists()
