"""Putting weights into a model only where they fit it, and the data, entirely."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from mmengine.config import Config
from torch import Tensor, nn

from mmfewshot_ext.datasets.readers import Reader, SegReader
from mmfewshot_ext.errors import FewShotError, some_of
from mmfewshot_ext.io.files import PathLike
from mmfewshot_ext.models import FewShotModel
from mmfewshot_ext.models.backbones.timm_base import TimmNetwork

from .catalog import shipped_weights
from .checkpoint import Checkpoint, read_checkpoint
from .model_options import model_options
from .settings import model_config

NEW_IN_DBAM = "ensemble.attention."


def load_state(
    model: nn.Module, state: Mapping[str, Tensor], source: PathLike, optional: str | None = None
) -> None:
    """Load all of ``state`` into all of ``model``, but for keys that start with ``optional``."""
    own = model.state_dict()
    missing = [key for key in own if key not in state]
    problems = {
        "lacks": [key for key in missing if not (optional and key.startswith(optional))],
        "has extra": [key for key in state if key not in own],
        "has another shape for": [k for k in own if k in state and state[k].shape != own[k].shape],
    }
    found = [f"{problem} {some_of(keys, 2)}" for problem, keys in problems.items() if keys]
    if found:
        raise FewShotError(f"{source} does not fit this config's model: it {'; it '.join(found)}")
    model.load_state_dict(state, strict=False)


def check_options(checkpoint: Checkpoint, cfg: Config, prefix: str = "") -> None:
    """Refuse weights that were trained under other options, such as another stride."""
    trained = checkpoint.provenance.model_options
    for key, value in model_options(model_config(cfg)).items():
        if key.startswith(prefix) and trained.get(key, value) != value:
            raise FewShotError(
                f"{checkpoint.path} was trained with model.{key}={trained[key]}, "
                f"but this config has {value}"
            )


def check_base_classes(checkpoint: Checkpoint, reader: Reader) -> None:
    """A segmentation checkpoint serves only the split of classes that it was trained on."""
    if not isinstance(reader, SegReader):
        return
    trained = checkpoint.provenance
    if trained.classes != reader.names(reader.base_ids):
        seen = [name for name in reader.names(reader.novel_ids) if name in trained.classes]
        why = f"it was trained on the novel classes {some_of(seen, 5)}"
        raise FewShotError(
            f"{checkpoint.path} is for {trained}, but the config is for {reader}: "
            f"{why if seen else 'their base classes differ'}"
        )


def seen_classes(checkpoint: Checkpoint, dataset: str, classes: Iterable[str]) -> list[str]:
    """Test classes that share a name with a training class. In one dataset, that is an error."""
    seen = sorted(set(classes) & set(checkpoint.provenance.classes))
    if seen and dataset == checkpoint.provenance.dataset:
        raise FewShotError(f"{checkpoint.path} was trained on the test classes {some_of(seen, 5)}")
    return seen


def load_base_learner(model: Any, checkpoint: Checkpoint) -> None:
    """Give a stage 2 model the backbone and the head of stage 1."""
    parts = {"backbone": model.backbone, "decode_head": model.base_learner}
    frozen = nn.ModuleDict({name: part for name, part in parts.items() if part})
    if checkpoint.provenance.num_shots is not None:
        raise FewShotError(f"base_checkpoint must be from stage 1, and {checkpoint.path} is not")
    state = {
        key: value for key, value in checkpoint.state_dict.items() if key.split(".")[0] in frozen
    }
    load_state(frozen, state, checkpoint.path)


def load_for_inference(model: Any, cfg: Config, path: PathLike | None) -> Checkpoint | None:
    """Load a checkpoint, by default the config's shipped one.

    A model with nothing trained needs none; ``path`` is then a local copy of its backbone.
    """
    if not getattr(model, "needs_checkpoint", True):
        if path:
            ours = Path(path).is_dir() or Path(path).suffix == ".pth"
            if ours or not isinstance(model.backbone, TimmNetwork):
                raise FewShotError(
                    f"{Path(cfg.filename).stem} has nothing trained, so {path} is not for it: "
                    "name the config that it was trained with (--model)"
                )
            model.backbone.pretrained = str(path)
        model.backbone.init_weights()
        return None
    path = path or shipped_weights(cfg)
    if not path:
        raise FewShotError(f"No weights ship for {cfg.filename}: give a checkpoint")
    checkpoint = read_checkpoint(path)
    if isinstance(model, FewShotModel) and checkpoint.provenance.num_shots:
        model.set_trained_shots(checkpoint.provenance.num_shots)
    load_state(model, checkpoint.state_dict, checkpoint.path)
    check_options(checkpoint, cfg)
    return checkpoint
