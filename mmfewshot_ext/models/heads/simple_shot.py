"""Wang et al., "SimpleShot" (2019): the class whose mean has the highest cosine wins."""

from torch import Tensor

from mmfewshot_ext.registry import MODELS
from mmfewshot_ext.structures import Encoded

from .vector_head import VectorHead, class_means, cosines


@MODELS.register_module()
class SimpleShotHead(VectorHead):
    """Has no weights. The paper's L2N is ``normalize=True``, and its CL2N adds ``center``."""

    def fit(self, features: Tensor, labels: Tensor, num_classes: int) -> Encoded:
        """The W x C means of the classes, as ``classes``."""
        support = super().fit(features, labels, num_classes)
        return {"classes": class_means(support["examples"], support["members"])}

    def forward(self, support: Encoded, queries: Tensor) -> Tensor:
        """The Q x W cosines between the queries and the classes."""
        return cosines(self.vectors(queries), support["classes"])
