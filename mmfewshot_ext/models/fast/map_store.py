"""Remembering a frozen backbone's maps of the images that training shows it again and again."""

import functools
import itertools
from typing import Any

import torch
from torch import Tensor, nn

from .frozen import is_fixed


class MapStore:
    """Stands in for a backbone's ``forward`` inside a ``with`` block.

    An image is known by its content. The maps are computed one image at a time and rounded to
    float16, whether they are kept or not. So results do not depend on what the store holds, and
    a run that resumes with an empty store goes on exactly.

    Args:
        backbone: It returns a tuple of maps. While it is not :func:`is_fixed`, it runs as usual.
        max_bytes: Once the kept maps take this much memory on their device, no more are kept.

    Attributes:
        full: Whether any maps have been left out for want of room.
    """

    def __init__(self, backbone: nn.Module, max_bytes: float):
        self.backbone = backbone
        self.max_bytes = max_bytes
        self.full = False
        self.used_bytes = 0
        self._maps: dict[tuple, list[Tensor]] = {}
        self._weights: list[tuple[int, int]] = []

    def __enter__(self) -> None:
        if not is_fixed(self.backbone):
            return
        tensors = itertools.chain(self.backbone.parameters(), self.backbone.buffers())
        weights = [(tensor.data_ptr(), tensor._version) for tensor in tensors]
        if weights != self._weights:
            self._maps, self._weights, self.used_bytes = {}, weights, 0
        self._forward = self.backbone.forward
        self.backbone.forward = self

    def __exit__(self, *_: object) -> None:
        if self.backbone.forward is self:
            del self.backbone.forward

    def __deepcopy__(self, memo: dict) -> "MapStore":
        return self  # a fast copy of the backbone must not copy all of its maps

    @torch.compiler.disable
    def __call__(self, images: Tensor, *arguments: Any, **options: Any) -> tuple[Tensor, ...]:
        if images.requires_grad or arguments or options:
            return self._forward(images, *arguments, **options)
        rows = map(self._maps_of, images.split(1), _content_keys(images))
        levels = zip(*rows, strict=True)
        return tuple(torch.cat(level).to(images.dtype).movedim(-1, 1) for level in levels)

    def _maps_of(self, image: Tensor, key: tuple) -> list[Tensor]:
        """Each is 1 x h x w x C, the layout in which the heads are fastest."""
        if key in self._maps:
            return self._maps[key]
        maps = [each.movedim(1, -1).half().contiguous() for each in self._forward(image)]
        size = sum(each.nbytes for each in maps)
        if self.used_bytes + size <= self.max_bytes:
            self._maps[key] = maps
            self.used_bytes += size
        else:
            self.full = True
        return maps


def _content_keys(images: Tensor) -> list[tuple]:
    """For each image, its shape and the sum of its values' bits times fixed random numbers.

    The sum has 64 bits and is worked out on the images' device, so only it travels to the host.
    """
    bits = images.float().movedim(1, -1).flatten(1).view(torch.int32)
    sums = (bits * _random_factors(bits.shape[1], bits.device)).sum(1)
    return [(images.shape[1:], total) for total in sums.tolist()]


@functools.lru_cache(maxsize=4)
def _random_factors(count: int, device: torch.device) -> Tensor:
    generator = torch.Generator().manual_seed(0)
    return torch.randint(2**62, (count,), generator=generator).to(device)
