"""PFENet (Tian et al., TPAMI 2020): a :class:`MetaLearner` that decodes at several scales.

The prototype and the prior mask are the meta learner's. This file adds the paper's feature
enrichment module, which merges them with the query on four grids, from the finest to the coarsest.
"""

from collections.abc import Sequence
from typing import ClassVar

import torch.nn.functional as F
from mmengine.model import BaseModule
from torch import Tensor, nn

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.models.heads.meta_decoder import conv_relu, join_channels
from mmfewshot_ext.models.layers.resize import resize
from mmfewshot_ext.models.options import Role
from mmfewshot_ext.registry import MODELS


@MODELS.register_module()
class PFENetDecoder(BaseModule):
    """The ``meta_decoder`` that makes a :class:`MetaLearner` PFENet.

    Args:
        in_channels: The channels of the mid features, all together.
        channels: The channels of every hidden layer.
        grids: The side of each grid, in cells. A value of 1 or less is a share of the
            features' own sides, rounded down.
        feature_dropout: Dropout on the channels of the query's features and of each prototype.
        classifier_dropout: Dropout before the last layer of each classifier.
    """

    option_roles: ClassVar = {"feature_dropout": Role.TRAINING, "classifier_dropout": Role.TRAINING}

    def __init__(
        self,
        in_channels: int,
        channels: int = 256,
        grids: Sequence[float] = (60, 30, 15, 8),
        feature_dropout: float = 0.5,
        classifier_dropout: float = 0.1,
        init_cfg: dict | None = None,
    ):
        super().__init__(init_cfg)
        if not grids or any(grid <= 0 or (grid > 1 and grid % 1) for grid in grids):
            raise FewShotError(f"grids must be whole numbers of cells or shares up to 1: {grids}")

        def refinement() -> nn.Sequential:
            return conv_relu(channels, channels, 3) + conv_relu(channels, channels, 3)

        def classifier() -> nn.Sequential:
            last = [nn.Dropout2d(classifier_dropout), nn.Conv2d(channels, 2, 1)]
            return conv_relu(channels, channels, 3).extend(last)

        self.grids = grids
        self.reduce_query = conv_relu(in_channels, channels)
        self.reduce_support = conv_relu(in_channels, channels)
        self.query_dropout = nn.Dropout2d(feature_dropout)
        self.prototype_dropout = nn.Dropout(feature_dropout)
        self.merge = nn.ModuleList(conv_relu(2 * channels + 1, channels) for _ in grids)
        self.pass_down = nn.ModuleList(conv_relu(2 * channels, channels) for _ in grids[1:])
        self.refine = nn.ModuleList(refinement() for _ in grids)
        self.aux_classifiers = nn.ModuleList(classifier() for _ in grids)
        self.fuse = conv_relu(len(grids) * channels, channels)
        self.residual = refinement()
        self.classifier = classifier()

    def forward(
        self, features: Tensor, prototypes: Tensor, weights: Tensor, prior: Tensor
    ) -> dict[str, Tensor]:
        """Decode queries. The arguments are those of :meth:`MetaDecoder.forward`.

        Returns:
            ``logits``, Q x 2 x h x w. Training adds ``aux_logits_0``, ``aux_logits_1`` and so
            on, each on its own grid.
        """
        size = features.shape[2:]
        features = self.query_dropout(features)
        prototype = (self.prototype_dropout(prototypes) * weights[..., None]).sum(1)
        scales: list[Tensor] = []
        outputs = {}
        for index, grid in enumerate(self.grids):
            rows, columns = (int(grid) if grid > 1 else max(int(grid * side), 1) for side in size)
            x = features
            if (rows, columns) != size:
                x = F.adaptive_avg_pool2d(x, (rows, columns))
            tiled = prototype[..., None, None].expand_as(x)
            x = self.merge[index](join_channels([x, tiled, resize(prior, (rows, columns))]))
            if scales:
                x = x + self.pass_down[index - 1](
                    join_channels([x, resize(scales[-1], (rows, columns))])
                )
            x = x + self.refine[index](x)
            if self.training:
                outputs[f"aux_logits_{index}"] = self.aux_classifiers[index](x)
            scales.append(resize(x, size))
        x = self.fuse(join_channels(scales))
        return dict(outputs, logits=self.classifier(x + self.residual(x)))
