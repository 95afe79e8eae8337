"""Losses on masks and prototypes, and PyTorch's own losses under their usual names."""

from torch import nn

from mmfewshot_ext.registry import MODELS

from .cross_entropy import MaskCrossEntropy
from .overlap import SoftIoULoss
from .pfom import PFOMLoss

for _loss in (nn.MSELoss, nn.SmoothL1Loss, nn.BCEWithLogitsLoss):
    MODELS.register_module(module=_loss)

__all__ = ["MaskCrossEntropy", "PFOMLoss", "SoftIoULoss"]
