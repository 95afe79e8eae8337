"""The one way to build a model for inference, which the inferencers and export share."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config
from mmengine.registry import DefaultScope

from mmfewshot_ext.datasets.pipeline import Pipeline
from mmfewshot_ext.datasets.randomness import keeping_random_state
from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.io.checksums import digest
from mmfewshot_ext.io.files import PathLike
from mmfewshot_ext.models import FewShotModel
from mmfewshot_ext.models.options import Role, options_with
from mmfewshot_ext.models.segmentors import FewShotSegmentor
from mmfewshot_ext.registry import MODELS, SCOPE, component_class

from .checkpoints.carried_config import pipeline_config
from .checkpoints.weights import load_for_inference
from .config.catalog import as_in_file
from .config.component_checks import check_components
from .config.key_checks import check_keys
from .config.settings import is_kind, model_config

_NOT_IN_VERSION_1 = ("pretrained", "init_cfg", "frozen", "num_shots", "threshold", "_scope_")


class ReadyModel:
    """A model in evaluation mode with its weights, and the pipeline that prepares its images.

    Args:
        cfg: A benchmark's config, or one with only a ``model`` and a ``test_pipeline``.
        weights: A checkpoint or a work folder. For a model with nothing trained, a local copy of
            its backbone's weights. The default is the weights that ship with the config.
        kind: The class that the model must have.
        task: What errors call the work of that class.
        name: The config's name, if it has no file.

    Attributes:
        name: The config's name.
        steps: The configs of the pipeline's transforms.
        sources: The files that the model came from.
        config_digest: A hash of the whole config.
    """

    def __init__(
        self,
        cfg: Config,
        weights: PathLike | None,
        kind: type = FewShotModel,
        task: str = "use",
        name: str | None = None,
    ):
        self.name = name or Path(cfg.filename or "the given config").stem
        if cfg.get("model"):
            check_keys(cfg, as_in_file(cfg))
            check_components(Config({"model": cfg.to_dict()["model"]}))
        if not is_kind(cfg.get("model"), MODELS, kind):
            raise FewShotError(f"{self.name} is not a model for few-shot {task}")
        self.config_digest = digest({}, cfg.to_dict())
        cls = component_class(cfg.model, MODELS)
        self._config = {**cls.inference_defaults, **model_config(cfg)}
        self.steps = pipeline_config(cfg)
        toolbox = "mmseg" if issubclass(cls, FewShotSegmentor) else "mmpretrain"
        self.pipeline = Pipeline(self.steps, toolbox, testing=True)
        # Tensors that are made in inference mode cannot be changed in place, as loading does.
        with (
            keeping_random_state(),
            DefaultScope.overwrite_default_scope(SCOPE),
            torch.inference_mode(False),
        ):
            self.model = MODELS.build(self._config)
            checkpoint = load_for_inference(self.model, cfg, weights)
        files = cfg.filename, weights, checkpoint and checkpoint.path
        self.sources = tuple(Path(file) for file in files if file)

    def move_to(self, device: torch.device) -> None:
        with torch.inference_mode(False):
            self.model.to(device)

    @functools.cached_property
    def fingerprint(self) -> str:
        """Equal for models that encode a support alike, on any machine and device."""
        options = options_with([Role.WEIGHTS, Role.ENCODING], self._config, defaults=False)
        return self._digest({"model": options, "pipeline": self.steps})

    def digest_of_run(self, *details: Any) -> str:
        """A text that differs whenever this model, or one of the details, could change a result."""
        options = options_with(set(Role) - {Role.TRAINING}, self._config, defaults=False)
        return digest({}, [self.fingerprint, options, details])

    def check_finite(self, subject: str, *tensors: torch.Tensor) -> None:
        if not all(tensor.isfinite().all() for tensor in tensors):
            raise FewShotError(f"{self.name} gives NaN for {subject}: check its weights")

    def has_fingerprint(self, fingerprint: str) -> bool:
        """Whether this model made a saved support, of the current format or of version 1."""
        old = _as_in_version_1({"model": self._config, "pipeline": self.steps})
        return fingerprint == self.fingerprint or fingerprint == self._digest(old)

    def _digest(self, options: Any) -> str:
        # A ViT's positions are resampled as they load, and processors round that differently.
        state = {k: v for k, v in self.model.state_dict().items() if not k.endswith("pos_embed")}
        return digest(state, options)


def _as_in_version_1(config: Any) -> Any:
    if isinstance(config, Mapping):
        keys = [key for key in config if key not in _NOT_IN_VERSION_1 and "loss" not in str(key)]
        return {key: _as_in_version_1(config[key]) for key in keys if config[key] is not None}
    return (
        [_as_in_version_1(item) for item in config] if isinstance(config, list | tuple) else config
    )
