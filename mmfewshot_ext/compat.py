"""Supported upstream versions, and every patch that they need."""

import importlib
import importlib.machinery
import importlib.util
import sys
from collections.abc import Callable
from types import ModuleType
from typing import NoReturn

import torch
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
        found = importlib.import_module(name).__version__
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
