"""Inferencers, checkpoint conversion and export."""

from mmfewshot_ext.io.inputs import LeftOutWarning
from mmfewshot_ext.labelling.support import Support

from .cls_inferencer import FewShotClsInferencer
from .seg_inferencer import FewShotSegInferencer

__all__ = ["FewShotClsInferencer", "FewShotSegInferencer", "LeftOutWarning", "Support"]
