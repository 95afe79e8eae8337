from .base import FewShotSegmentor
from .base_and_meta import BaseAndMetaSegmentor

__all__ = ["BaseAndMetaSegmentor", "FewShotSegmentor"]
