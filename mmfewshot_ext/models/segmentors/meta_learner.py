"""A query decoded beside a prototype and a prior: PFENet's scheme, and BAM's meta learner."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.models.layers.feature_maps import FeatureMaps
from mmfewshot_ext.models.layers.pooling import masked_average
from mmfewshot_ext.models.layers.resize import resize
from mmfewshot_ext.registry import MODELS
from mmfewshot_ext.structures import Encoded, stack, unbind

from .frozen_backbone import FrozenBackboneSegmentor, peak_probability

OWN_KEYS = ("prototype", "area", "features")  # what a shot has beside its prior's tensors


@MODELS.register_module()
class MetaLearner(FrozenBackboneSegmentor):
    """The prototype is the mean of the support's mid features inside its mask. The prior is
    a first guess of where the class is in the query.

    Args:
        meta_decoder: Config of a decoder such as :class:`MetaDecoder`. It returns logits, or a
            dict of ``logits`` and of auxiliary ones whose names start with ``aux_logits``.
        mid_indices: The maps that are the mid features, at the size of the first.
        prior: Config of a :class:`Prior`. The default is PFENet's, :class:`BestMatchPrior`.
        align_corners: Whether the maps' corner cells are centred on the image's corner pixels, as
            those of a dilated ResNet are. For a vision transformer's patches, they are not.
        **options: See :class:`FrozenBackboneSegmentor`.
    """

    def __init__(
        self,
        meta_decoder: dict,
        mid_indices: Sequence[int] = (3, 2),
        prior: dict | None = None,
        align_corners: bool = True,
        **options: Any,
    ):
        super().__init__(**options)
        self.meta_decoder = MODELS.build(meta_decoder)
        self.prior = MODELS.build(prior or dict(type="mmfewshot_ext.BestMatchPrior"))
        self._prior_keys: set[str] = set()  # of the tensors that the prior has put into shots
        self.mid_indices = mid_indices
        self.align_corners = align_corners
        self.to(memory_format=torch.channels_last)

    def _mid(self, maps: FeatureMaps) -> Tensor:
        size = maps[self.mid_indices[0]].shape[2:]
        levels = [resize(maps[index], size, self.align_corners) for index in self.mid_indices]
        return torch.cat(levels, dim=1)

    def shots_from(self, maps: FeatureMaps, masks: Tensor) -> list[Encoded]:
        """A shot has its ``prototype``, the ``area`` of its mask, and its prior's tensors.

        In training it keeps its ``features`` too, for losses on other prototypes.
        """
        features = self.meta_decoder.reduce_support(self._mid(maps))
        weights = resize(masks, features.shape[2:], self.align_corners)
        batch = {"prototype": masked_average(features, weights), "area": weights.sum((1, 2, 3))}
        if self.training:
            batch["features"] = features.expand(len(masks), -1, -1, -1)
        for_prior = self.prior.shots_from(maps, masks)
        for key in for_prior[0].keys() & OWN_KEYS:
            raise FewShotError(f"The prior's tensor {key!r} has a name that the meta learner uses")
        self._prior_keys.update(for_prior[0])
        return [own | more for own, more in zip(unbind(batch), for_prior, strict=True)]

    def shows_class(self, shot: Encoded) -> bool:
        return bool(shot["area"] > 0)

    def merge_shots(self, shots: Sequence[Encoded]) -> Encoded:
        """The shots side by side, and what the prior makes of them."""
        shots = self.useful_shots(shots)
        keys = [key for key in shots[0] if key not in self._prior_keys]
        support = stack([{key: shot[key] for key in keys} for shot in shots])
        return support | self.prior.merge_shots(shots)

    def query_from(self, maps: FeatureMaps) -> Encoded:
        features = self.meta_decoder.reduce_query(self._mid(maps))
        return {"features": features, **self.prior.query_from(maps)}

    def compare(self, supports: Sequence[Encoded], query: Encoded) -> dict[str, Tensor]:
        """Also gives the ``prior``. Shots weigh the same, unless the query has ``shot_weights``."""
        features = query["features"]
        supports = list(supports) * (len(features) // len(supports))
        prototypes = torch.stack([support["prototype"] for support in supports])  # Q x K x C
        weights = query.get("shot_weights")
        if weights is None:
            weights = torch.zeros_like(prototypes[..., 0]).softmax(1)
        prior = self.prior(supports, query, weights)
        prior = resize(prior, features.shape[2:], self.align_corners)
        decoded = self.meta_decoder(features, prototypes, weights, prior)
        outputs = decoded if isinstance(decoded, dict) else {"logits": decoded}
        outputs["logits"] = self.prior.enlarge(outputs["logits"], query)
        confidence = peak_probability(outputs["logits"])
        return dict(outputs, prior=prior[:, 0], shot_weights=weights, confidence=confidence)
