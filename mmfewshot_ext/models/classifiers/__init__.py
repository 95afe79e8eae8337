from .few_shot import FewShotClassifier

__all__ = ["FewShotClassifier"]
