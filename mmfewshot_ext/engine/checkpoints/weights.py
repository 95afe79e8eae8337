"""Putting weights into a model only where they fit it, and the data, entirely."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config
from mmengine.model import PretrainedInit
from torch import Tensor, nn

from mmfewshot_ext.datasets.readers import Reader, SegReader
from mmfewshot_ext.engine.config.catalog import shipped_weights
from mmfewshot_ext.engine.config.settings import model_config
from mmfewshot_ext.errors import FewShotError, some_of
from mmfewshot_ext.io.files import PathLike
from mmfewshot_ext.models.options import Role, options_with
from mmfewshot_ext.registry import WEIGHT_INITIALIZERS
from mmfewshot_ext.structures import Provenance

from .checkpoint import Checkpoint, has_provenance, latest_checkpoint, read_checkpoint, read_tensors
from .left_out import put_back


def load_state(
    model: nn.Module, state: Mapping[str, Tensor], source: PathLike, as_start: bool = False
) -> None:
    """Load all of ``state`` into all of ``model``.

    Args:
        model: Where the weights go.
        state: The weights.
        source: What an error calls them.
        as_start: Training goes on, so a module with ``may_start_untrained`` need not be there.
    """
    problem = f"{source} does not fit this config's model: it"
    try:
        missing, extra = model.load_state_dict(dict(state), strict=False)
    except RuntimeError as error:
        own = model.state_dict()
        keys = [key for key in own if key in state and state[key].shape != own[key].shape]
        raise FewShotError(f"{problem} has another shape for {some_of(keys, 2)}") from error
    optional = tuple(
        f"{name}."
        for name, module in model.named_modules()
        if as_start and getattr(module, "may_start_untrained", False)
    )
    problems = {
        "lacks": [key for key in missing if not key.startswith(optional)],
        "has extra": extra,
    }
    if found := [f"{verb} {some_of(keys, 2)}" for verb, keys in problems.items() if keys]:
        raise FewShotError(f"{problem} {'; it '.join(found)}")


@WEIGHT_INITIALIZERS.register_module(name="Pretrained")
class WholePretrainedInit(PretrainedInit):
    """mmengine's ``Pretrained``, which stops where that would leave layers at random.

    A segmentation head's last layer may differ, since it depends on the classes.

    Args:
        checkpoint: A file, a work folder, or any address that mmengine reads.
        strict: Set this to ``False`` to load part of a module on purpose.
        **options: ``prefix`` and ``map_location``, as in mmengine.
    """

    def __init__(self, checkpoint: str, strict: bool = True, **options: Any):
        last = latest_checkpoint(checkpoint) if Path(checkpoint).is_dir() else None
        super().__init__(str(last or checkpoint), **options)
        self.strict = strict

    def __call__(self, module: nn.Module) -> None:
        # mmengine does not report what it has loaded, so mark each kernel and see what stays.
        kernels = {
            name: (weight, weight.detach().clone())
            for name, weight in module.named_parameters()
            if name.endswith("weight") and weight.ndim > 1
        }
        with torch.no_grad():
            for weight, _ in kernels.values():
                weight.fill_(torch.nan)
            super().__call__(module)
            left = [name for name, (weight, _) in kernels.items() if weight.isnan().any()]
            for name in left:
                kernels[name][0].copy_(kernels[name][1])
        left = [name for name in left if "conv_seg" not in name]
        if left and self.strict:
            raise FewShotError(
                f"{self.checkpoint} has no weights that fit {some_of(left, 3)} of "
                f"{type(module).__name__}. If that is meant, set strict=False in its init_cfg"
            )


def weight_options(cfg: Config) -> dict[str, Any]:
    """The options that give a model's weights their meaning, even where all shapes agree.

    The types of the model, of its data preprocessor and of a classifier's head are left out. A
    meta learner may be wrapped, and a head that has no weights may be replaced by another.
    """
    options = options_with([Role.WEIGHTS], model_config(cfg))
    free = ("type", "data_preprocessor.type", "head.type")
    return {k: "BN" if v == "SyncBN" else v for k, v in options.items() if k not in free}


def check_options(checkpoint: Checkpoint, cfg: Config, part: str = "", origin: str = "") -> None:
    """Refuse weights that were trained under other options, such as another stride.

    Args:
        checkpoint: The weights.
        cfg: The config that would use them.
        part: Check only the options with this prefix.
        origin: Their prefix in the checkpoint.
    """
    trained = checkpoint.provenance.model_options
    for key, value in weight_options(cfg).items():
        before = trained.get(origin + key.removeprefix(part), value)
        if key.startswith(part) and before != value:
            raise FewShotError(
                f"{checkpoint.path} was trained with model.{key}={before}, "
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
        if not seen:
            why = "their base classes differ"
        is_other_fold = trained.dataset == reader.name and trained.fold != reader.fold
        if not is_other_fold:
            why += ". To test on another dataset, name the checkpoint's own as train_reader"
        raise FewShotError(
            f"{checkpoint.path} is for {trained}, but the config is for {reader}: {why}"
        )


def seen_classes(checkpoint: Checkpoint, dataset: str, classes: Iterable[str]) -> list[str]:
    """Test classes that share a name with a training class. In one dataset, that is an error."""
    seen = sorted(set(classes) & set(checkpoint.provenance.classes))
    if seen and dataset == checkpoint.provenance.dataset:
        raise FewShotError(f"{checkpoint.path} was trained on the test classes {some_of(seen, 5)}")
    return seen


def is_checkpoint_path(path: PathLike) -> bool:
    """Whether ``--weights`` names a checkpoint or a work folder, and not a backbone's file."""
    return Path(path).is_dir() or Path(path).suffix == ".pth"


def own_checkpoint(path: PathLike) -> Checkpoint | None:
    """The checkpoint in a file or a work folder, if this project's training wrote it."""
    ours = Path(path).is_dir() or (Path(path).is_file() and has_provenance(read_tensors(path)))
    return read_checkpoint(path) if ours else None


def after_pretrained_parts(run: Provenance, model: nn.Module, reader: Reader) -> Provenance:
    """``run``, with what the model's parts saw in the checkpoints that their ``init_cfg`` names.

    A segmentor's test classes are known already, so a part that saw them is refused at once.
    """
    for module in model.modules():
        given = getattr(module, "init_cfg", None) or []
        for init in [given] if isinstance(given, dict) else given:
            part = init.get("type") == "Pretrained" and own_checkpoint(init["checkpoint"])
            if part and isinstance(reader, SegReader):
                seen_classes(part, reader.name, reader.names(reader.novel_ids))
            elif part:
                run = run.after(part.provenance)
    return run


def load_weights(
    model: nn.Module, cfg: Config, checkpoint: Checkpoint, as_start: bool = False
) -> None:
    """The one way in which a whole checkpoint reaches a model. See :func:`load_state`."""
    put_back(checkpoint, model)
    load_state(model, checkpoint.state_dict, checkpoint.path, as_start)
    check_options(checkpoint, cfg)


def load_for_inference(
    model: Any, cfg: Config, path: PathLike | None, reader: Reader | None = None
) -> Checkpoint | None:
    """Put a model in evaluation mode and load a checkpoint, by default the config's shipped one.

    A model with nothing trained needs none; ``path`` is then a local copy of its backbone. With a
    ``reader``, the checkpoint must have been trained on its base classes.
    """
    model.eval()
    if not getattr(model, "needs_checkpoint", True):
        if path:
            takes_a_file = hasattr(getattr(model, "backbone", None), "pretrained")
            if is_checkpoint_path(path) or not takes_a_file:
                raise FewShotError(
                    f"{Path(cfg.filename or 'This model').stem} has nothing trained, so {path} is "
                    "not for it: name the config that it was trained with (--model)"
                )
            model.backbone.pretrained = str(path)
        # The model's own `init_weights` would also log a line for each of its weights.
        for part in model.children():
            if hasattr(part, "init_weights"):
                part.init_weights()
        return None
    path = path or shipped_weights(cfg)
    if not path:
        raise FewShotError(f"No weights ship for {cfg.filename}: give a checkpoint")
    checkpoint = read_checkpoint(path)
    if reader:  # first, since other classes are the cause of a base learner of another shape
        check_base_classes(checkpoint, reader)
    load_weights(model, cfg, checkpoint)
    return checkpoint
