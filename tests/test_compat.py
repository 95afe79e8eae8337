import importlib.util
import pkgutil
import subprocess
import sys
from pathlib import Path

import mmcv
import pytest
from mmcv.utils import ext_loader
from mmengine.config import Config
from mmengine.registry import DefaultScope
from mmengine.utils.dl_utils import misc
from support import ROOT, score

from mmfewshot_ext import compat
from mmfewshot_ext.registry import MODELS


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


def test_upstream_can_look_for_a_compiled_mmcv_without_find_loader(monkeypatch):
    monkeypatch.delattr(pkgutil, "find_loader", raising=False)  # as on Python 3.14
    for module in (misc, ext_loader):
        monkeypatch.setattr(module, "pkgutil", pkgutil)
    with pytest.raises(AttributeError, match="find_loader"):
        misc.mmcv_full_available()
    compat.restore_find_loader()
    is_compiled = importlib.util.find_spec("mmcv._ext") is not None
    assert misc.mmcv_full_available() == ext_loader.check_ops_exist() == is_compiled
    assert not hasattr(pkgutil, "find_loader")


def inherit(path, base, changes=""):
    path.write_text(f"_base_ = {str(base)!r}\n{changes}")
    return Config.fromfile(path)


@pytest.mark.parametrize(
    ("package", "name"), [("mmseg", "fcn_hr18.py"), ("mmpretrain", "resnet18.py")]
)
def test_a_config_inherits_from_upstream_by_the_name_of_the_package(package, name, tmp_path):
    head = {"mmseg": "decode_head", "mmpretrain": "head"}[package]
    changes = f"model = dict(pretrained=None, {head}=dict(num_classes=3))"
    path = Path(importlib.util.find_spec(package).origin).parent / ".mim/configs/_base_/models"
    by_path = inherit(tmp_path / "by_path.py", path / name, changes)
    by_name = inherit(tmp_path / "by_name.py", f"{package}::_base_/models/{name}", changes)
    assert by_name.model == {**by_path.model, "_scope_": package}
    with DefaultScope.overwrite_default_scope("mmfewshot_ext"):
        model = MODELS.build(by_name.model)
    assert type(model).__module__.startswith(package)
    assert getattr(model, head).num_classes == 3


def test_a_base_in_a_missing_package_names_the_package(tmp_path):
    with pytest.raises(ModuleNotFoundError, match=r"mmflow\b.* is not installed"):
        inherit(tmp_path / "mine.py", "mmflow::_base_/default_runtime.py")


def test_our_configs_are_inherited_by_name_just_as_by_path(csam, tmp_path):
    name, changes = "quickstart/csam_shapes.py", "num_episodes = 2"
    by_path = inherit(tmp_path / "by_path.py", ROOT / "configs" / name, changes)
    by_name = inherit(tmp_path / "by_name.py", f"mmfewshot_ext::{name}", changes)
    assert by_name.to_dict() == by_path.to_dict()
    assert score(by_name.filename, csam, tmp_path / "test")  # the checkpoint is accepted


@pytest.mark.skipif(not mmcv.__version__.startswith("2.1."), reason="the fork has other limits")
def test_an_mmcv_that_is_too_new_for_mmseg_names_the_way_out(monkeypatch):
    monkeypatch.setattr(mmcv, "__version__", "2.2.0")
    monkeypatch.delitem(sys.modules, "mmseg")
    with pytest.raises(ImportError, match=r"does not accept mmcv 2\.2\.0\. Install mmcv 2\.1"):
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
