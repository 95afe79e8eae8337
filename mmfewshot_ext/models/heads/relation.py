"""The relation module of Sung et al., "Learning to Compare" (CVPR 2018), and C-SAM's.

A small network reads a class's feature map beside a query's, and says how related they are.
"""

import itertools
from collections.abc import Iterable, Sequence
from typing import ClassVar, cast

import torch
from mmengine.model import BaseModule
from torch import Tensor, nn

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.models.layers.conv_block import ConvBlock
from mmfewshot_ext.models.options import Role
from mmfewshot_ext.registry import MODELS


@MODELS.register_module()
class RelationHead(BaseModule):
    """Scores each (class, query) pair.

    Args:
        in_channels: Of one feature map.
        feature_size: The side of one feature map.
        channels: Of the convolution blocks.
        num_convs: Convolution blocks, each with a max-pool. May be zero.
        padding: Of their convolutions.
        attention: Config of the module before the last pool: C-SAM's, or ``None``.
        fc_channels: The hidden fully connected layers.
        loss: Config of a loss between the scores and one-hot labels.
        loss_on_logits: Give that loss the logits, for one that has its own sigmoid.
    """

    option_roles: ClassVar = {"loss_on_logits": Role.TRAINING}

    def __init__(
        self,
        in_channels: int = 64,
        feature_size: int = 19,
        channels: int = 64,
        num_convs: int = 2,
        padding: int = 0,
        attention: dict | None = None,
        fc_channels: Sequence[int] = (8,),
        loss: dict | None = None,
        loss_on_logits: bool = False,
        init_cfg: dict | None = None,
    ):
        super().__init__(init_cfg)
        self.feature_shape = (in_channels, feature_size, feature_size)
        self.blocks = nn.ModuleList()
        width, side = 2 * in_channels, feature_size
        for number in range(1, num_convs + 1):
            attends = attention if number == num_convs else None
            self.blocks.append(ConvBlock(width, channels, padding, True, attends))
            width, side = channels, (side + 2 * padding - 2) // 2
        if num_convs == 0:
            pool = attention and MODELS.build(dict(attention, in_channels=width))
            self.pool = pool or nn.MaxPool2d(2)
            side //= 2
        if side < 1:
            raise FewShotError(f"Maps of {feature_size} cells are too small for {num_convs} blocks")

        self.fc = nn.Sequential()
        for before, after in itertools.pairwise([width * side * side, *fc_channels, 1]):
            self.fc.extend([nn.Linear(before, after), nn.ReLU()])
        self.fc.pop(-1)
        self.loss_module = MODELS.build(loss or dict(type="mmfewshot_ext.MSELoss"))
        self.loss_on_logits = loss_on_logits

    def prepare_queries(self, queries: Tensor) -> Tensor:
        """The work on Q x C x h x w maps that no class changes, which a test does only once."""
        if queries.shape[1:] != self.feature_shape:
            raise FewShotError(
                f"RelationHead expects maps of {self.feature_shape}, but got "
                f"{tuple(queries.shape[1:])}: set its in_channels and feature_size"
            )
        return cast(ConvBlock, self.blocks[0]).convolve_half(queries, 1) if self.blocks else queries

    def forward(self, classes: Tensor, queries: Tensor, prepared: Tensor | None = None) -> Tensor:
        """Logits, Q x W, from maps of W x C x h x w and Q x C x h x w.

        ``prepared`` is the result of :meth:`prepare_queries`, if that is known.
        """
        queries = self.prepare_queries(queries) if prepared is None else prepared
        if self.blocks:
            first, *later = cast(Iterable[ConvBlock], self.blocks)
            x = first.forward_pairs(first.convolve_half(classes, 0), queries)
            for block in later:
                x = block(x)
        else:
            pairs = torch.broadcast_tensors(classes[None], queries[:, None])
            x = self.pool(torch.cat(pairs, dim=2).flatten(0, 1))
        return self.fc(x.flatten(1)).view(queries.shape[0], classes.shape[0])

    def scores(self, logits: Tensor) -> Tensor:
        """Relation scores in 0-1. They do not sum to one."""
        return logits.float().sigmoid()

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        targets = labels[:, None].eq(torch.arange(logits.shape[1], device=labels.device)).float()
        outputs = logits.float() if self.loss_on_logits else self.scores(logits)
        return self.loss_module(outputs, targets)
