"""A checkpoint for others: its weights, its config and its record, and nothing else."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path, PureWindowsPath
from typing import Any

from torch import Tensor

from mmfewshot_ext.engine.checkpoints import carried_config, left_out
from mmfewshot_ext.engine.checkpoints.checkpoint import read_checkpoint, write_checkpoint
from mmfewshot_ext.engine.config.catalog import load_config
from mmfewshot_ext.engine.inference import ReadyModel
from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.io.files import PathLike, check_replaceable
from mmfewshot_ext.io.inputs import check_outputs
from mmfewshot_ext.models.backbones.timm_base import HUB_PREFIX, TimmNetwork

KEPT_META = ("epoch", "iter", "seed", "dataset_meta")


def publish(
    source: PathLike,
    out: PathLike,
    model: PathLike | None = None,
    cfg_options: Mapping[str, Any] | None = None,
) -> list[str]:
    """Write a checkpoint with no optimiser's state, no local path and no unchanged timm network.

    Args:
        source: A checkpoint or a work folder.
        out: The file to write.
        model: The config for it to carry, in place of the checkpoint's own.
        cfg_options: Changes to that config.

    Returns:
        Sentences on what the file holds.
    """
    checkpoint = read_checkpoint(source)
    if Path(out).suffix != ".pth":
        raise FewShotError(f"Name {out} like model.pth")
    check_outputs([out], [checkpoint.path])
    check_replaceable(out, "a published checkpoint", _read_published)
    old_meta = checkpoint.contents["meta"]
    meta = {key: old_meta[key] for key in KEPT_META if key in old_meta}
    details = {key: _without_folders(each) for key, each in checkpoint.provenance.details.items()}
    state, notes = checkpoint.state_dict, []

    if model or old_meta.get(carried_config.KEY):
        if model:
            cfg, name = load_config(model, cfg_options), None
        else:
            cfg, name = carried_config.open_carried_config(checkpoint, cfg_options)
        ready = ReadyModel(cfg, checkpoint.path, name=name)
        meta[carried_config.KEY] = carried_config.config_to_carry(cfg, ready.name)
        state, meta[left_out.KEY] = dict(ready.model.state_dict()), {}
        origin = checkpoint.provenance.details.get("pretrained_weights")
        for part, network in left_out.timm_networks(ready.model).items():
            try:
                pretrained = _unchanged_weights(network, origin)
            except FewShotError as reason:
                notes.append(f"The {part} stays in the file, because {reason}")
                continue
            for key in pretrained:
                del state[f"{part}.{key}"]
            meta[left_out.KEY][part] = left_out.signature(pretrained) | {"origin": network.hub_id}
            notes.append(f"The {part} is left out. It is fetched on loading: {network.hub_id}")
        if meta[left_out.KEY]:
            origins = [each["origin"] for each in meta[left_out.KEY].values()]
            details["pretrained_weights"] = ", ".join(origins)
    elif cfg_options:
        raise FewShotError(f"{checkpoint.path} carries no config to change: name one with --model")
    if not meta.get(carried_config.KEY):
        notes.append("The file carries no config, so whoever uses it must name one")

    provenance = dataclasses.replace(checkpoint.provenance, details=details)
    for options in (meta.get(carried_config.KEY), {"model": provenance.model_options}):
        for key in carried_config.local_paths(options):
            raise FewShotError(f"{key} is a path, which would be of no use on another machine")
    # A copy is needed, since a tensor is saved with all of the memory that it is a part of.
    state = {key: tensor.clone() for key, tensor in state.items()}
    write_checkpoint(out, {"meta": meta | {"published": True}, "state_dict": state}, provenance)
    return notes


def _read_published(path: Path) -> None:
    if not read_checkpoint(path).contents["meta"].get("published"):
        raise FewShotError(f"{path} is not a published checkpoint")


def _unchanged_weights(network: TimmNetwork, origin: str | None) -> dict[str, Tensor]:
    """The weights that anyone can fetch, if the network still has them. Else raises the reason."""
    if not origin:
        raise FewShotError("it did not start from pretrained weights")
    if not origin.startswith(HUB_PREFIX):
        network.pretrained = True  # a local file need not be a copy of the public one
    pretrained = network.fetch_weights()
    if not left_out.is_unchanged(network.state_dict(), pretrained):
        raise FewShotError(f"its weights differ from those of {network.origin}")
    return pretrained


def _without_folders(value: Any) -> Any:
    """A value of the record, with only the name of each file in it."""
    if not isinstance(value, str) or value.startswith(HUB_PREFIX):
        return value
    return PureWindowsPath(value).name or value  # which splits at both kinds of slash
