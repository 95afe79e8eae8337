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

    def __init__(self, backbone: Any, base_learner: nn.Module | None):
        self.backbone = backbone
        self.base_learner = base_learner
        self.staged = hasattr(backbone, "stages")
        self.depth = len(backbone.stages()) - 1 if self.staged else 0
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
        assert self.base_learner is not None
        return self.base_learner(maps)

    @torch.no_grad()
    def masked_maps(
        self, images: Tensor, masks: Tensor, whole: bool
    ) -> tuple[Sequence[Tensor], list[tuple[Tensor, Tensor]]]:
        """The plain maps, and for each N x 1 x H x W mask the prior's features with their mask.

        The plain maps lack the last one unless ``whole`` is set.
        """
        if self.staged:
            *early, last = self._folded.of(self.backbone).stages()
            x = images
            maps: Sequence[Tensor] = [x := stage(x) for stage in early]
            top = last(x * resize(masks, x.shape[2:]).to(x.dtype))
            if whole:
                maps = [*maps, last(x)]
        else:
            maps = self.maps(images)
            top = maps[-1].expand(len(masks), -1, -1, -1)
        return maps, list(zip(top, resize(masks, top.shape[2:])[:, 0], strict=True))
