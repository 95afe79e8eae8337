import importlib.util
import subprocess
import sys

import mmcv
import pytest

from mmfewshot_ext import compat


def python(program):
    return subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)


@pytest.mark.skipif(bool(importlib.util.find_spec("mmcv._ext")), reason="mmcv is compiled")
def test_mmseg_imports_only_with_the_stand_in():
    assert "mmcv._ext" in python("import mmseg.models").stderr
    program = """
import mmfewshot_ext.registry, mmseg.models, mmcv.ops, torch
from mmengine.utils.dl_utils import mmcv_full_available
assert not mmcv_full_available()
mmcv.ops.nms(torch.rand(2, 4), torch.rand(2), 0.5)
"""
    assert python(program).stderr.strip().endswith("nms needs a compiled mmcv, not mmcv-lite")


def test_an_unsupported_version_names_the_range(monkeypatch):
    monkeypatch.setattr(mmcv, "__version__", "1.7.2")
    with pytest.raises(ImportError, match=r"supports mmcv>=2\.1,<3, but found 1\.7\.2"):
        compat.check_versions()


def test_help_imports_nothing_heavy():
    program = """
import sys
from mmfewshot_ext.cli import main
try:
    main(["--help"])
finally:
    assert not {"torch", "numpy", "mmengine"} & set(sys.modules)
"""
    done = python(program)
    assert done.returncode == 0, done.stderr
    assert "cross-validate" in done.stdout
