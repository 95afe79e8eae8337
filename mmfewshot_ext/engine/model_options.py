"""The options that give a model's weights their meaning, even where all shapes agree."""

from collections.abc import Mapping
from typing import Any

from mmfewshot_ext.registry import MODELS

from .settings import constructor_defaults

# Where weights came from, how they were trained, and how a test reads their output.
_FREE = (
    *("type", "pretrained", "frozen", "init_cfg", "test_cfg", "num_shots", "img_size"),
    *("threshold", "generalized_threshold", "transductive", "recognise_base_classes"),
)


def model_options(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """A model's config by dotted keys, with our constructors' defaults filled in."""
    kind = config.get("type")
    cls = MODELS.get(kind) if isinstance(kind, str) else kind
    values = {**constructor_defaults(cls), **config}
    if "data_preprocessor" in values:
        default = {"type": "FewShotDataPreprocessor"}
        values["data_preprocessor"] = default | (values["data_preprocessor"] or {})
    options = {}
    for key, value in values.items():
        if key in _FREE or "loss" in key or "dropout" in key:
            continue
        if isinstance(value, Mapping):
            options.update(model_options(value, f"{prefix}{key}."))
        elif isinstance(value, bool | int | float | str):
            options[prefix + key] = value
        elif isinstance(value, list | tuple) and all(isinstance(v, int | float) for v in value):
            options[prefix + key] = list(value)
    return options
