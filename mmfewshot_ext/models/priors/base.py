"""What a meta learner asks of its prior."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from torch import Tensor, nn

from mmfewshot_ext.models.layers.feature_maps import FeatureMaps
from mmfewshot_ext.structures import Encoded


class Prior(nn.Module, ABC):
    """A first guess of where the support's class is in a query, which the decoder then reads.

    A prior's tensors lie beside the meta learner's own in each shot, support and query. So they
    must not be named ``prototype``, ``area`` or ``features``.
    """

    @abstractmethod
    def shots_from(self, maps: FeatureMaps, masks: Tensor) -> list[Encoded]:
        """Encode N x 1 x H x W masks of 0.0 and 1.0 with the maps of N images, or of one."""

    @abstractmethod
    def merge_shots(self, shots: Sequence[Encoded]) -> Encoded:
        """One class's support from its K shots."""

    @abstractmethod
    def query_from(self, maps: FeatureMaps) -> Encoded:
        """Encode Q queries from their maps."""

    @abstractmethod
    def forward(self, supports: Sequence[Encoded], query: Encoded, shot_weights: Tensor) -> Tensor:
        """Match Q queries with a support each, whose shots have Q x K weights.

        Returns:
            Q x C x h x w. The first channel is the guess, from 0 to 1. Any others are further
            evidence for the decoder, whose ``prior_channels`` must be C.
        """

    def enlarge(self, logits: Tensor, query: Encoded) -> Tensor:
        """The decoder's Q x 2 x h x w logits on a finer grid, if this prior knows a good way."""
        return logits
