"""Supported upstream versions, and every patch that they need."""

import functools
import importlib
import importlib.machinery
import importlib.util
import pkgutil
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import NoReturn

import torch
from mmengine.config import config as mmengine_config
from mmengine.config.utils import MODULE2PACKAGE
from packaging.specifiers import SpecifierSet

SUPPORTED = {
    "torch": ">=2.1",
    "mmengine": ">=0.10.7,<1",
    "mmcv": ">=2.1,<3",
    "mmseg": ">=1.2.2,<2",
}


def check_versions() -> None:
    """Raise ``ImportError`` with the supported range if a dependency is outside it."""
    for name, supported in SUPPORTED.items():
        try:
            found = importlib.import_module(name).__version__
        except AssertionError as error:
            # mmsegmentation refuses mmcv 2.2, with a message that gives only the lower limit.
            if not str(error).startswith("MMCV=="):
                raise
            raise ImportError(
                f"{name} does not accept mmcv {sys.modules['mmcv'].__version__}. Install mmcv 2.1, "
                'or uninstall mmcv and run: pip install "mmcv-lite>=2.1,<2.2"'
            ) from None
        if not SpecifierSet(supported).contains(found, prereleases=True):
            raise ImportError(f"mmfewshot_ext supports {name}{supported}, but found {found}")


def is_compiling() -> bool:
    """Whether ``torch.compile`` or an export is tracing. Its public name came in torch 2.3."""
    return getattr(torch.compiler, "is_compiling", torch._utils.is_compiling)()


class _MissingOps(ModuleType):
    def __getattr__(self, name: str) -> Callable[..., NoReturn]:
        if name.startswith("__"):
            raise AttributeError(name)

        def missing(*args: object, **kwargs: object) -> NoReturn:
            raise RuntimeError(f"The operator {name} needs a compiled mmcv, not mmcv-lite")

        return missing


def import_mmcv_ops() -> None:
    """Make ``mmcv.ops``, which ``mmseg.models`` imports, importable under mmcv-lite.

    The stand-in for the compiled extension is withdrawn afterwards, so code that asks
    whether mmcv is compiled still gets the true answer.
    """
    name = "mmcv._ext"
    if "mmcv.ops" in sys.modules or importlib.util.find_spec(name) is not None:
        return
    sys.modules[name] = _MissingOps(name)
    sys.modules[name].__spec__ = importlib.machinery.ModuleSpec(name, None)
    try:
        importlib.import_module("mmcv.ops")
    finally:
        del sys.modules[name]


def restore_find_loader() -> None:
    """Let mmengine and mmcv ask whether mmcv is compiled on Python 3.14 and later.

    They ask with ``pkgutil.find_loader``, which Python 3.14 removed, and only compare its answer
    with ``None``. Their two modules get a replacement, and ``pkgutil`` itself is left as it is.
    """
    if hasattr(pkgutil, "find_loader"):
        return
    for name in ("mmengine.utils.dl_utils.misc", "mmcv.utils.ext_loader"):
        replacement = SimpleNamespace(find_loader=importlib.util.find_spec)
        vars(importlib.import_module(name)).update(pkgutil=replacement)


def _package_folder(package: str) -> str:
    """The folder of a package, given its name for pip or its name for ``import``."""
    module = next((name for name in MODULE2PACKAGE if MODULE2PACKAGE[name] == package), package)
    spec = importlib.util.find_spec(module)
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError(f"A config inherits from {package}, which is not installed")
    return str(Path(spec.origin).parent)


def find_upstream_configs() -> None:
    """Make ``_base_ = "mmseg::…"`` work where setuptools no longer has ``pkg_resources``."""
    if importlib.util.find_spec("pkg_resources") is None:
        mmengine_config.get_installed_path = _package_folder
        mmengine_config.is_installed = lambda package: bool(_package_folder(package))


def find_our_configs() -> None:
    """Make ``_base_ = "mmfewshot_ext::…"`` mean the same as the path of that shipped config.

    mmengine accepts only the packages in a fixed table. An entry there would not do, because
    mmengine would then add a ``_scope_`` key to each inherited component, and the config would no
    longer equal the one that a checkpoint was trained with.
    """
    prefix = "mmfewshot_ext::"
    find_others = mmengine_config.Config._get_cfg_path

    @functools.cache
    def find_in_package(cfg_path: str) -> tuple[str, str | None]:
        """For each such base, mmengine reads the metafiles of all the package's models."""
        return find_others(cfg_path, "")

    def find(cfg_path: str, filename: str) -> tuple[str, str | None]:
        if cfg_path.startswith(prefix):
            return str(Path(__file__).parent / ".mim/configs" / cfg_path.removeprefix(prefix)), None
        if "::" in cfg_path:
            return find_in_package(cfg_path)
        return find_others(cfg_path, filename)

    mmengine_config.Config._get_cfg_path = staticmethod(find)


restore_find_loader()
find_upstream_configs()
find_our_configs()
