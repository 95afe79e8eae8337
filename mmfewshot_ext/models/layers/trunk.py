"""Running the frozen part of a two-stage segmentor."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .folding import FoldedCopy
from .resize import resize


class FrozenTrunk:
    """A frozen backbone and base learner. Their owner holds them as its own sub-modules.

    A backbone that offers ``stages()`` has its last stage run on masked features, as in BAM.
    For any other, its last map is masked.

    Attributes:
        depth: How many maps :meth:`masked_maps` has at hand without extra work.
    """

    def __init__(self, backbone: Any, base_learner: Any):
        self.backbone = backbone
        self.base_learner = base_learner
        self.staged = hasattr(backbone, "stages")
        self.depth = len(backbone.stages()) - 1 if self.staged else 0
        self.reach = _reach(backbone.stages()[-1]) if self.staged else None
        self._folded = FoldedCopy()

    def freeze(self) -> None:
        self.backbone.eval()
        if self.base_learner:
            self.base_learner.eval()
        self._folded.clear()

    @torch.no_grad()
    def maps(self, images: Tensor) -> Sequence[Tensor]:
        return self._folded.of(self.backbone)(images)

    @torch.no_grad()
    def base_logits(self, maps: Sequence[Tensor]) -> Tensor:
        return self.base_learner(maps)

    @torch.no_grad()
    def masked_maps(
        self, images: Tensor, masks: Tensor, whole: bool
    ) -> tuple[Sequence[Tensor], list[tuple[Tensor, Tensor]]]:
        """The plain maps, and for each N x 1 x H x W mask the prior's features with their mask.

        The plain maps lack the last one unless ``whole`` is set.
        """
        if not self.staged:
            maps = self.maps(images)
            top = maps[-1].expand(len(masks), -1, -1, -1)
            return maps, list(zip(top, resize(masks, top.shape[2:])[:, 0], strict=True))
        *early, last = self._folded.of(self.backbone).stages()
        x = images
        maps = [x := stage(x) for stage in early]
        if whole:
            maps.append(last(x))
        weights = resize(masks, x.shape[2:])
        # On a GPU, cuDNN would tune itself anew for each size of box.
        if self.reach is None or x.is_cuda:
            top = last(x * weights.to(x.dtype))
            weights = resize(masks, top.shape[2:])
        else:  # only cells inside the masks are wanted, and they see no further than this
            rows, columns = _box(weights, self.reach)
            weights = weights[..., rows, columns]
            top = last(x[..., rows, columns] * weights.to(x.dtype))
        return maps, list(zip(top, weights[:, 0], strict=True))


def _reach(stage: nn.Module) -> int | None:
    """How many cells away a stage looks, if it is made of plain layers of stride 1."""
    reach = 0
    for layer in stage.modules():
        if type(layer) is nn.Conv2d and layer.stride == (1, 1):
            reach += max(layer.dilation) * (max(layer.kernel_size) // 2)
        elif not (list(layer.children()) or type(layer) in (nn.BatchNorm2d, nn.ReLU, nn.Identity)):
            return None
    return reach


def _box(masks: Tensor, margin: int) -> tuple[slice, slice]:
    """The rows and columns around all of N x 1 x h x w masks."""
    cells = masks.amax((0, 1)).nonzero()
    if not len(cells):
        return slice(1), slice(1)
    (top, left), (bottom, right) = (cells.amin(0) - margin).tolist(), cells.amax(0).tolist()
    return slice(max(top, 0), bottom + margin + 1), slice(max(left, 0), right + margin + 1)
