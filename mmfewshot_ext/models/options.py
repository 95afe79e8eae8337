"""What each option of a model changes: its weights, its encodings, its output or its training.

Checkpoints, saved supports and ``cross-validate`` each need to know when two configs describe
the same thing. A component answers for its own options, in a class attribute::

    class MyHead(nn.Module):
        option_roles = {"label_smoothing": Role.TRAINING}

An option that is not declared has the role ``WEIGHTS``, which is the safe assumption.
"""

import enum
from collections.abc import Collection, Mapping
from typing import Any

from mmfewshot_ext.registry import MODELS, component_class, constructor_parameters


class Role(enum.Enum):
    """What changes when an option does."""

    WEIGHTS = enum.auto()
    """The meaning of the weights, so a checkpoint is tied to the option's value."""
    ENCODING = enum.auto()
    """How examples are encoded with the same weights, so a saved support is tied to it."""
    OUTPUT = enum.auto()
    """Only how the result is read, as a threshold does."""
    TRAINING = enum.auto()
    """Only where the weights start from and how they are trained."""


# OpenMMLab's own components cannot declare their options, but they all use these names.
OPENMMLAB_ROLES = {
    **dict.fromkeys(("init_cfg", "pretrained", "train_cfg", "sampler"), Role.TRAINING),
    **dict.fromkeys(("frozen", "frozen_stages", "requires_grad"), Role.TRAINING),
    **dict.fromkeys(("norm_eval", "with_cp"), Role.TRAINING),
    **dict.fromkeys(("loss", "loss_decode", "loss_weight"), Role.TRAINING),
    **dict.fromkeys(("dropout", "dropout_ratio", "drop_rate", "drop_path_rate"), Role.TRAINING),
    "test_cfg": Role.OUTPUT,
}


def roles_of(config: Mapping[str, Any]) -> dict[str, Role]:
    """The declared roles of the options of the component that ``config`` describes."""
    roles = dict(OPENMMLAB_ROLES)
    for base in reversed(getattr(component_class(config, MODELS), "__mro__", ())):
        roles.update(vars(base).get("option_roles", {}))
    return roles


def options_with(
    roles: Collection[Role], config: Mapping[Any, Any], prefix: str = "", defaults: bool = True
) -> dict[str, Any]:
    """The options of a model's config that have one of ``roles``, by their dotted keys.

    Writing out a default changes nothing: with ``defaults`` they are all filled in, and without
    they are all left out. The second form stays the same when a class gains a new option.
    """
    parameters = constructor_parameters(component_class(config, MODELS))
    values = {name: parameter.default for name, parameter in parameters.items()} | dict(config)
    if "data_preprocessor" in values:
        default = {"type": "mmfewshot_ext.FewShotDataPreprocessor"}
        values["data_preprocessor"] = default | (values["data_preprocessor"] or {})
    declared, options = roles_of(config), {}
    for key, value in values.items():
        if key == "_scope_" or declared.get(key, Role.WEIGHTS) not in roles:
            continue
        if not defaults and key in parameters and _same(value, parameters[key].default):
            continue
        if key == "type":  # a class, or a name that may have a scope before it
            options[f"{prefix}{key}"] = getattr(value, "__name__", str(value)).rpartition(".")[2]
        elif isinstance(value, list | tuple) and all(isinstance(v, int | float) for v in value):
            options[f"{prefix}{key}"] = list(value)
        elif isinstance(value, Mapping | list | tuple):
            parts = value if isinstance(value, Mapping) else dict(enumerate(value))
            options |= options_with(roles, parts, f"{prefix}{key}.", defaults)
        elif value is None or isinstance(value, bool | int | float | str):
            options[f"{prefix}{key}"] = value
    return options


def _same(value: Any, default: Any) -> bool:
    return (
        list(value) == list(default)
        if isinstance(value, list) and isinstance(default, tuple)
        else value == default
    )
