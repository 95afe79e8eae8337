from .few_shot import FewShotClassifier
from .vit_statistics import ViTStatistics

__all__ = ["FewShotClassifier", "ViTStatistics"]
