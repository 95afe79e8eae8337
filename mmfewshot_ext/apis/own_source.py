"""A digest of the user's own code behind a config."""

import ast
import importlib.util
import site
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.registry import Registry

from mmfewshot_ext import registry as ours
from mmfewshot_ext.engine.checkpoints.carried_config import LIBRARIES
from mmfewshot_ext.errors import FewShotError, one_line
from mmfewshot_ext.io.checksums import digest


def named_modules(cfg: Config) -> frozenset[str]:
    """The modules in a config's ``custom_imports``, and those that define its types."""
    imports = (cfg.get("custom_imports") or {}).get("imports") or []
    imports = [imports] if isinstance(imports, str) else imports
    return frozenset([*imports, *_modules_of_types(cfg.to_dict())])


def own_source_digest(modules: frozenset[str]) -> str:
    """Changes with the code, but not the comments, of these modules and of all that they import.

    This package, the libraries under it, and other installed packages do not count.
    """
    waiting = list(modules)
    own_packages = {name.partition(".")[0] for name in modules}
    sources: dict[str, str] = {}
    seen = set()
    while waiting:
        name = waiting.pop()
        package = name.partition(".")[0]
        if name in seen or package in ("", "__main__", ours.SCOPE, *LIBRARIES):
            continue
        seen.add(name)
        waiting.append(name.rpartition(".")[0])  # importing a module runs its package too
        spec = _find(name)
        if spec is None or not (spec.origin or "").endswith(".py"):
            continue
        path = Path(str(spec.origin))
        if package in own_packages or not _is_installed(path):
            tree = _parse(path)
            sources[name] = ast.unparse(tree)
            waiting += _imported_by(tree, spec.parent or "")
    return digest({}, sources)


def _modules_of_types(config: Any) -> Iterator[str]:
    """The modules of the classes that a config names, whether by class, name or dotted path."""
    if isinstance(config, Mapping):
        kind = config.get("type")
        if isinstance(kind, str):
            prefix, _, name = kind.rpartition(".")
            yield prefix
            for registry in _all_registries():
                if name in registry.module_dict:
                    yield registry.module_dict[name].__module__
        elif callable(kind):
            yield kind.__module__
        config = list(config.values())
    if isinstance(config, list | tuple):
        for item in config:
            yield from _modules_of_types(item)


def _all_registries() -> Iterator[Registry]:
    """mmengine's, ours, and those of the other toolboxes, where users register classes too."""
    for registry in vars(ours).values():
        if isinstance(registry, Registry):
            yield registry.root
            yield from registry.root.children.values()


def _find(name: str) -> ModuleSpec | None:
    """Where a module is, without importing it or its package."""
    if name in sys.modules:
        return getattr(sys.modules[name], "__spec__", None)
    package = name.rpartition(".")[0]
    if not package:
        return importlib.util.find_spec(name)
    parent = _find(package)
    if parent is None or not parent.submodule_search_locations:
        return None
    try:
        return PathFinder.find_spec(name, list(parent.submodule_search_locations))
    except KeyError:  # a folder with no `__init__.py`, in a package that is not imported yet
        spec = ModuleSpec(name, None)
        folder = name.rpartition(".")[2]
        spec.submodule_search_locations = [
            str(Path(each, folder)) for each in parent.submodule_search_locations
        ]
        return spec


def _is_installed(path: Path) -> bool:
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    return any(path.resolve().is_relative_to(Path(folder).resolve()) for folder in folders)


def _parse(path: Path) -> ast.Module:
    try:
        return ast.parse(path.read_bytes())
    except SyntaxError as error:
        raise FewShotError(f"Cannot read the module {path}: {one_line(error)}") from error


def _imported_by(tree: ast.Module, package: str) -> Iterator[str]:
    """The names that may be modules, from every import statement, those in functions too."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            try:
                module = importlib.util.resolve_name(
                    "." * node.level + (node.module or ""), package
                )
            except ImportError:  # a relative import that would fail if it were run
                continue
            yield from (f"{module}.{alias.name}" for alias in node.names)
