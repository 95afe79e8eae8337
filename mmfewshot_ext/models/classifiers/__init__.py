from .few_shot import FewShotClassifier
from .maml import MAML, MAMLHead
from .vit_statistics import ViTStatistics

__all__ = ["MAML", "FewShotClassifier", "MAMLHead", "ViTStatistics"]
