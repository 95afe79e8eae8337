from .blocks import TimmResNetBlocks
from .conv4 import Conv4
from .staged import DeepStemResNet, StagedBackbone, TimmResNet, TimmVGG
from .vit import TimmViT

__all__ = [
    "Conv4",
    "DeepStemResNet",
    "StagedBackbone",
    "TimmResNet",
    "TimmResNetBlocks",
    "TimmVGG",
    "TimmViT",
]
