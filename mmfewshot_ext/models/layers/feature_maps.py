"""The feature maps of a backbone, of which the last is computed only if it is read."""

import inspect
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from mmfewshot_ext.models.fast.coarse_map import coarse_map
from mmfewshot_ext.models.fast.fast_copy import fast_copy
from mmfewshot_ext.models.fast.frozen import is_fixed
from mmfewshot_ext.models.fast.winograd import WinogradConv2d

from .resize import resize


class FeatureMaps(Sequence[Tensor]):
    """The maps of a batch of images. They carry a gradient only from weights that train.

    Args:
        backbone: It returns a tuple of maps. If it also has a method ``stages()``, which gives
            the functions from each map to the next, the last stage can be run apart.
        images: N x C x H x W.

    Attributes:
        base_features: The base learner's features, for a meta learner that reads them.
    """

    base_features: Tensor | None = None

    def __init__(self, backbone: Any, images: Tensor):
        self.backbone = backbone
        self.images = images
        fast = fast_copy(backbone, fold=True) if getattr(backbone, "foldable", False) else backbone
        # Many of mmpretrain's backbones have a list of that name, which is something else.
        stages = fast.stages() if inspect.ismethod(getattr(fast, "stages", None)) else []
        self._last_stage = stages[-1] if stages else None
        if stages and _only_runs_its_stages(backbone):
            self._maps = [images := stage(images) for stage in stages[:-1]]
            self._length = len(stages)
        else:
            self._maps = list(backbone(images))
            self._length = len(self._maps)

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[each] for each in range(self._length)[index]]
        index = range(self._length)[index]
        if index == len(self._maps) and self._last_stage is not None:
            self._maps.append(self._last_stage(self._maps[-1]))
        return self._maps[index]

    def coarse(self, step: int) -> Sequence[Tensor]:
        """These maps with the last on every ``step``-th cell, if that saves computing it whole."""
        if self._last_stage is None or len(self._maps) == self._length:
            return self
        last = coarse_map(self._last_stage, self._maps[-1], step)
        return self if last is None else [*self._maps, last]

    def masked_last(self, masks: Tensor) -> list[tuple[Tensor, Tensor]]:
        """For each of N x 1 x H x W masks, the last map of the masked object, and its mask there.

        A backbone with ``stages()`` has its last stage run on masked features, as in PFENet and
        BAM. For any other, this is its plain last map. One image may serve all the masks.
        """
        if self._last_stage is None:
            top = self[-1].expand(len(masks), -1, -1, -1)
            return list(zip(top, resize(masks, top.shape[2:])[:, 0], strict=True))
        x, last = self[-2], self._last_stage
        weights = resize(masks, x.shape[2:])
        # A GPU would have to stop to find the box, and cuDNN to tune itself for its size.
        reach = _reach(last) if x.device.type == "cpu" else None
        if reach is None:
            top = last(x * weights.to(x.dtype))
            return list(zip(top, resize(masks, top.shape[2:])[:, 0], strict=True))
        results = []
        for own, mask in zip(x.expand(len(masks), -1, -1, -1), weights[:, 0], strict=True):
            # Only cells inside the mask are wanted, and they see no further than the reach.
            rows, columns = _box(mask, reach)
            mask = mask[rows, columns]
            masked = own[None, :, rows, columns] * mask.to(x.dtype)
            results.append((last(masked.contiguous(memory_format=torch.channels_last))[0], mask))
        return results


def _only_runs_its_stages(backbone: nn.Module) -> bool:
    """False if a subclass, a hook or a ``MapStore`` has changed what calling the backbone does."""
    if "forward" in vars(backbone) or backbone._forward_hooks or backbone._forward_pre_hooks:
        return False
    latest = next(cls for cls in type(backbone).__mro__ if {"forward", "stages"} & set(vars(cls)))
    return "stages" in vars(latest)


def _reach(stage: Any) -> int | None:
    """How many cells away a stage looks, if it is frozen and made of plain layers of stride 1."""
    if not isinstance(stage, nn.Module) or not is_fixed(stage):
        return None
    reach = 0
    for layer in stage.modules():
        plain = type(layer) in (nn.Conv2d, WinogradConv2d)  # a subclass may pad in its own way
        if plain and isinstance(layer, nn.Conv2d) and layer.stride == (1, 1):
            reach += max(layer.dilation) * (max(layer.kernel_size) // 2)
        elif not (list(layer.children()) or type(layer) in (nn.BatchNorm2d, nn.ReLU, nn.Identity)):
            return None
    return reach


def _box(mask: Tensor, margin: int) -> tuple[slice, slice]:
    """The rows and columns around the marked cells of an h x w mask."""
    cells = mask.nonzero()
    if not len(cells):
        return slice(1), slice(1)
    (top, left), (bottom, right) = (cells.amin(0) - margin).tolist(), cells.amax(0).tolist()
    return slice(max(top, 0), bottom + margin + 1), slice(max(left, 0), right + margin + 1)
