"""Chen et al., "A Closer Look at Few-shot Classification" (ICLR 2019): Baseline++.

A cosine classifier starts from the class means, and is fine-tuned on the examples.
"""

from typing import Any, ClassVar

import torch.nn.functional as F
from torch import Tensor

from mmfewshot_ext.models.options import Role
from mmfewshot_ext.registry import MODELS
from mmfewshot_ext.structures import Encoded

from .vector_head import VectorHead, class_means, cosines, fine_tune


@MODELS.register_module()
class BaselinePlusPlusHead(VectorHead):
    """Has no weights of its own: the fine-tuned classifier is the support.

    Args:
        steps: The number of Adam steps.
        lr: Their learning rate.
        scale: Multiplies the cosines before the softmax.
        **options: ``center`` and ``normalize``, as in :class:`VectorHead`.
    """

    option_roles: ClassVar = dict.fromkeys(("steps", "lr", "scale"), Role.ENCODING)

    def __init__(self, steps: int = 200, lr: float = 1e-4, scale: float = 1.0, **options: Any):
        super().__init__(**options)
        self.steps = steps
        self.lr = lr
        self.scale = scale

    def fit(self, features: Tensor, labels: Tensor, num_classes: int) -> Encoded:
        """The W x C weights of the classifier, as ``classes``."""
        support = super().fit(features, labels, num_classes)
        data = support["examples"], support["members"]
        return {"classes": fine_tune(class_means(*data), self._error, data, self.steps, self.lr)}

    def _error(self, classes: Tensor, examples: Tensor, members: Tensor) -> Tensor:
        return F.cross_entropy(self.scale * cosines(examples, classes), members)

    def forward(self, support: Encoded, queries: Tensor) -> Tensor:
        """Logits, Q x W."""
        return self.scale * cosines(self.vectors(queries), support["classes"])
