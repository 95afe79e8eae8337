"""Children of mmengine's root registries. mmengine looks for them in this module."""

import contextlib
import functools
import inspect
from collections.abc import Iterator, Mapping
from typing import Any

from mmengine import registry as root
from mmengine.registry import Registry

from mmfewshot_ext import compat

compat.check_versions()
compat.import_mmcv_ops()

SCOPE = "mmfewshot_ext"


class _Transforms(Registry):
    """Also finds the transforms of mmseg and mmpretrain under their usual names."""

    upstream = ["mmseg", "mmpretrain"]  # noqa: RUF012

    @contextlib.contextmanager
    def preferring(self, scope: str) -> Iterator[None]:
        """Take a name that both toolboxes have, such as ``RandomCrop``, from this one."""
        before = self.upstream
        self.upstream = sorted(before, key=lambda name: name != scope)
        try:
            yield
        finally:
            self.upstream = before

    def get(self, key: str) -> Any:
        self.import_from_location()
        if "." not in key and key not in self.module_dict:
            for scope in self.upstream:
                if found := super().get(f"{scope}.{key}"):
                    return found
        return super().get(key)


def _child(parent: Registry, package: str, kind: type[Registry] = Registry) -> Any:
    return kind(parent.name, parent=parent, scope=SCOPE, locations=[f"{SCOPE}.{package}"])


DATASETS = _child(root.DATASETS, "datasets")
DATA_SAMPLERS = _child(root.DATA_SAMPLERS, "datasets")
TRANSFORMS = _child(root.TRANSFORMS, "datasets", _Transforms)

MODELS = _child(root.MODELS, "models")
MODEL_WRAPPERS = _child(root.MODEL_WRAPPERS, "models")
TASK_UTILS = _child(root.TASK_UTILS, "models")
WEIGHT_INITIALIZERS = _child(root.WEIGHT_INITIALIZERS, "engine")

EVALUATOR = _child(root.EVALUATOR, "evaluation")
METRICS = _child(root.METRICS, "evaluation")

VISBACKENDS = _child(root.VISBACKENDS, "visualization")
VISUALIZERS = _child(root.VISUALIZERS, "visualization")

FUNCTIONS = _child(root.FUNCTIONS, "engine")
HOOKS = _child(root.HOOKS, "engine")
LOG_PROCESSORS = _child(root.LOG_PROCESSORS, "engine")
LOOPS = _child(root.LOOPS, "engine")
OPTIMIZERS = _child(root.OPTIMIZERS, "engine")
OPTIM_WRAPPERS = _child(root.OPTIM_WRAPPERS, "engine")
OPTIM_WRAPPER_CONSTRUCTORS = _child(root.OPTIM_WRAPPER_CONSTRUCTORS, "engine")
PARAM_SCHEDULERS = _child(root.PARAM_SCHEDULERS, "engine")
RUNNERS = _child(root.RUNNERS, "engine")
RUNNER_CONSTRUCTORS = _child(root.RUNNER_CONSTRUCTORS, "engine")
STRATEGIES = _child(root.STRATEGIES, "engine")

INFERENCERS = _child(root.INFERENCERS, "apis")


def component_class(config: Mapping[str, Any], registry: Registry, scope: str = SCOPE) -> Any:
    """The class that a config's ``type`` names, or ``None``.

    Args:
        config: A component's config.
        registry: Our registry for that kind of component.
        scope: The scope of the config around it, which its own ``_scope_`` overrides.
    """
    kind = config.get("type")
    if not isinstance(kind, str):
        return kind
    scope = config.get("_scope_") or scope
    return registry.get(kind if "." in kind or scope == SCOPE else f"{scope}.{kind}")


_signature = functools.lru_cache(maxsize=1024)(inspect.signature)


def constructor_parameters(cls: Any) -> dict[str, inspect.Parameter]:
    """A class's named parameters, with those that it passes on.

    They go to its bases, and to the class in its attribute ``passes_options_to``.
    """
    part = getattr(cls, "passes_options_to", None)
    found = constructor_parameters(part) if part else {}
    for base in getattr(cls, "__mro__", ())[:-1]:
        _, *parameters = _signature(base.__init__).parameters.values()
        passed_on = [p for p in parameters if p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
        found = {p.name: p for p in parameters if p not in passed_on} | found
        if all(parameter.kind is not parameter.VAR_KEYWORD for parameter in passed_on):
            break
    return found
