"""Datasets as their makers publish them. A reader touches no file until it is asked for images."""

from .base import Reader
from .chest_xray import ChestXray
from .class_folders import CUB, DTD, ClassFolders, MiniImageNet, StanfordCars, StanfordDogs
from .classification import ClsReader
from .coco import Coco20i, CocoJSON
from .deepglobe import Deepglobe
from .fss1000 import FSS1000
from .isic import ISIC2018
from .label_maps import LabelMapFolders
from .omniglot import Omniglot
from .pascal import Pascal5i, PascalVOC
from .segmentation import SegReader
from .shapes import ShapeIcons, ShapeScenes

__all__ = [
    "CUB",
    "DTD",
    "FSS1000",
    "ISIC2018",
    "ChestXray",
    "ClassFolders",
    "ClsReader",
    "Coco20i",
    "CocoJSON",
    "Deepglobe",
    "LabelMapFolders",
    "MiniImageNet",
    "Omniglot",
    "Pascal5i",
    "PascalVOC",
    "Reader",
    "SegReader",
    "ShapeIcons",
    "ShapeScenes",
    "StanfordCars",
    "StanfordDogs",
]
