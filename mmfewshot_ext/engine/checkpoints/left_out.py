"""Pretrained networks that a published checkpoint leaves out, and putting them back."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.io.checksums import digest
from mmfewshot_ext.models.backbones.timm_base import TimmNetwork

from .checkpoint import Checkpoint

KEY = "left_out"  # in `meta`: the signature of each network's weights, by its name in the model
# A ViT's positions are resampled as they load, and processors round that differently.
RESAMPLED = "pos_embed"
TOLERANCE = 1e-5
SAMPLES = 256


def timm_networks(model: nn.Module) -> dict[str, TimmNetwork]:
    return {name: part for name, part in model.named_modules() if isinstance(part, TimmNetwork)}


def is_unchanged(weights: Mapping[str, Tensor], pretrained: Mapping[str, Tensor]) -> bool:
    """Whether ``weights`` has each of the ``pretrained`` tensors, with its value."""
    for key, tensor in pretrained.items():
        if key not in weights:
            return False
        same = _is_close if key.endswith(RESAMPLED) else torch.equal
        if not same(weights[key], tensor):
            return False
    return True


def signature(pretrained: Mapping[str, Tensor]) -> dict[str, Any]:
    """Little data that tells these weights from any others, on any machine."""
    exact, samples = {}, [torch.zeros(0)]
    for key, tensor in sorted(pretrained.items()):
        if key.endswith(RESAMPLED):
            places = torch.arange(SAMPLES) * tensor.numel() // SAMPLES
            samples.append(tensor.flatten()[places])
        else:
            exact[key] = tensor
    return {"digest": digest(exact, None), "positions": torch.cat(samples)}


def _is_close(first: Tensor, second: Tensor) -> bool:
    return first.shape == second.shape and torch.allclose(first, second, rtol=0, atol=TOLERANCE)


def put_back(checkpoint: Checkpoint, model: nn.Module) -> None:
    """Make a checkpoint's contents whole, with weights that the model's own networks fetch."""
    networks = timm_networks(model)
    for name, wanted in checkpoint.contents["meta"].pop(KEY, {}).items():
        if name not in networks:
            raise FewShotError(
                f"{checkpoint.path} does not fit this config's model, whose {name} is not from timm"
            )
        pretrained = networks[name].fetch_weights()
        found = signature(pretrained)
        same_positions = _is_close(found["positions"], wanted["positions"])
        if found["digest"] != wanted["digest"] or not same_positions:
            raise FewShotError(
                f"{networks[name].origin} holds other weights than the {name} that "
                f"{checkpoint.path} was trained on, which is {wanted['origin']}"
            )
        checkpoint.state_dict.update({f"{name}.{key}": each for key, each in pretrained.items()})
