"""Refusing unknown types, unknown arguments and values of the wrong kind, by their keys."""

import difflib
import inspect
import types
import typing
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from mmengine.config import Config
from mmengine.registry import Registry
from mmengine.runner import Runner

from mmfewshot_ext import registry as ours
from mmfewshot_ext.datasets.pipeline import DONE_ALREADY
from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.registry import SCOPE, component_class, constructor_parameters

from .key_checks import STAGES
from .settings import TOOLBOXES

# The registry of what stands under a key. Under any other key of a model, it is MODELS.
REGISTRIES = {
    "model": ours.MODELS,
    **dict.fromkeys(("dataset", "reader"), ours.DATASETS),
    **dict.fromkeys(("pipeline", "augmentation"), ours.TRANSFORMS),
    **{f"{stage}_cfg": ours.LOOPS for stage in STAGES},
    **dict.fromkeys(("val_evaluator", "test_evaluator", "metrics"), ours.METRICS),
    **dict.fromkeys(("default_hooks", "custom_hooks"), ours.HOOKS),
    "optim_wrapper": ours.OPTIM_WRAPPERS,
    "optimizer": ours.OPTIMIZERS,
    "param_scheduler": ours.PARAM_SCHEDULERS,
    "visualizer": ours.VISUALIZERS,
    "vis_backends": ours.VISBACKENDS,
}
# Keys that mmengine takes out before it builds the component.
BUILDERS_KEYS = (
    "type",
    "_scope_",
    "priority",
    "convert_to_iter_based",
    "paramwise_cfg",
    "constructor",
)
# These classes accept any argument, and drop what they do not know.
SILENT_CLASSES = ("CheckpointHook", "IoUMetric")
# Plain dicts of which mmengine reads only these keys.
PLAIN_KEYS = {
    "env_cfg": ("cudnn_benchmark", "mp_cfg", "dist_cfg", "resource_limit"),
    "randomness": ("seed", "deterministic", "diff_rank_seed"),
    "auto_scale_lr": ("enable", "base_batch_size"),
}
PARAMWISE_KEYS = (
    *("custom_keys", "bias_lr_mult", "bias_decay_mult", "norm_decay_mult", "dwconv_decay_mult"),
    *("flat_decay_mult", "dcn_offset_lr_mult", "bypass_duplicate"),
)


def check_components(cfg: Config) -> None:
    """Check a resolved config against the constructors of its components, and build nothing."""
    values, scope = cfg.to_dict(), cfg.get("default_scope") or SCOPE
    for key, known in PLAIN_KEYS.items():
        _check_names(key, values.get(key) or {}, known)
    wrapper = values.get("optim_wrapper") or {}
    if "constructor" not in wrapper:
        paramwise = wrapper.get("paramwise_cfg") or {}
        _check_names("optim_wrapper.paramwise_cfg", paramwise, PARAMWISE_KEYS)
        for name, options in (paramwise.get("custom_keys") or {}).items():
            path = f"optim_wrapper.paramwise_cfg.custom_keys.{name}"
            _check_names(path, options, ("lr_mult", "decay_mult"))
    model = values.get("model") or {}
    if getattr(component_class(model, ours.MODELS, scope), "freezes_backbone", False):
        frozen = (model.get("backbone") or {}).pop("frozen", True)  # the model reads this one
        if frozen not in (True, False):
            raise FewShotError(f"model.backbone.frozen must be True or False, not {frozen!r}")
    # Other toolboxes' models hold all kinds of component, under keys that only they know.
    if "reader" not in values and scope != SCOPE:
        del values["model"]
    for key, value in values.items():
        if key.endswith("_dataloader") and key.partition("_")[0] in STAGES and value:
            dataset = value.get("dataset") or {}
            toolbox = getattr(component_class(dataset, ours.DATASETS, scope), "toolbox", "mmseg")
            with ours.TRANSFORMS.preferring(toolbox):
                _check(f"{key}.dataset", dataset, ours.DATASETS, scope)
        elif key in REGISTRIES and key in inspect.signature(Runner).parameters:
            _check(key, value, REGISTRIES[key], scope)


def _check(path: str, config: Any, registry: Registry, scope: str) -> None:
    """Check a component, or a list or dict of components."""
    if isinstance(config, list | tuple):
        for index, each in enumerate(config):
            _check(f"{path}.{index}", each, registry, scope)
    if not isinstance(config, Mapping):
        return
    if path == "default_hooks":
        for key, hook in config.items():
            _check(f"{path}.{key}", hook, registry, scope)
        return
    scope = config.get("_scope_") or scope
    if "metrics" in config and registry is ours.METRICS:
        _check(f"{path}.metrics", config["metrics"], registry, scope)
        return
    if "type" in config and config["type"] not in DONE_ALREADY:
        _check_component(path, config, registry, scope)
    for key, value in config.items():
        if registry is not ours.MODELS:
            if key in REGISTRIES and "type" in config:
                _check(f"{path}.{key}", value, REGISTRIES[key], scope)
        elif not (str(key).endswith("_cfg") or key in ("sampler", "batch_augments")):
            _check(f"{path}.{key}", value, registry, scope)


def _check_component(path: str, config: Mapping, registry: Registry, scope: str) -> None:
    cls, kind = component_class(config, registry, scope), config["type"]
    if cls is None:
        owners = [name for name in TOOLBOXES if component_class({"type": kind}, registry, name)]
        close = difflib.get_close_matches(kind, [*registry.module_dict, *registry.root.module_dict])
        hint = "If it is your own, name its module in custom_imports"
        hint = f"Did you mean {close[0]}?" if close else hint
        hint = f'For the one in {owners[0]}, add _scope_="{owners[0]}"' if owners else hint
        raise FewShotError(f"{path}.type is {kind}, which is not a known {registry.name}. {hint}")
    if not isinstance(cls, type):
        return
    parameters = constructor_parameters(cls)
    arguments = {key: value for key, value in config.items() if key not in BUILDERS_KEYS}
    own = inspect.signature(cls).parameters.values()
    takes_any = any(each.kind is each.VAR_KEYWORD for each in own)
    if not takes_any or cls.__name__ in SILENT_CLASSES or hasattr(cls, "passes_options_to"):
        given_by_the_runner = ("runner", "dataloader", "evaluator", "params")
        _check_names(path, arguments, [key for key in parameters if key not in given_by_the_runner])
    strict = cls.__module__.startswith((SCOPE, "mmengine.hooks", "mmengine.runner"))
    for key, value in arguments.items():
        if key in parameters and (wanted := _other_kind(parameters[key], value, strict)):
            raise FewShotError(f"{path}.{key} must be {wanted}, not {value!r}")


def _check_names(path: str, config: Mapping, known: Collection[str]) -> None:
    for key in config:
        if key not in known:
            close = difflib.get_close_matches(key, known, n=1)
            hint = f"Did you mean {close[0]}?" if close else f"It takes {', '.join(known)}"
            raise FewShotError(f"{path}.{key} is not an argument of {path}. {hint}")


def _other_kind(parameter: inspect.Parameter, value: Any, strict: bool) -> str | None:
    """What a value should have been, if the parameter wants a plain number or a switch.

    Other libraries' annotations are often too narrow, so there only text is refused.
    """
    kinds = set(_alternatives(parameter.annotation)) - {type(None)}
    if parameter.annotation is parameter.empty:
        kinds = {type(parameter.default)} & {bool, float}
    if not strict:
        kinds = {kind for kind in kinds if getattr(kind, "__name__", "") != "Tensor"}
    if value is None or not kinds or not kinds <= {bool, int, float}:
        return None
    if not (strict or isinstance(value, str)):
        return None
    if kinds == {bool}:
        return None if value in (True, False) else "True or False"
    if float in kinds:
        return None if isinstance(value, int | float) else "a number"
    return None if isinstance(value, int) else "a whole number"


def _alternatives(annotation: Any) -> Iterator[Any]:
    if typing.get_origin(annotation) in (typing.Union, types.UnionType):
        yield from typing.get_args(annotation)
    else:
        yield annotation
