"""A subclass of the relation head needs only ``forward(classes, queries)``."""

import numpy as np
import torch
from mmengine.registry import DefaultScope

from mmfewshot_ext.models.classifiers import FewShotClassifier
from mmfewshot_ext.models.heads import RelationHead
from mmfewshot_ext.structures import stack


class Doubled(RelationHead):
    def forward(self, classes, queries):
        return 2 * super().forward(classes, queries)


@torch.no_grad()
def test_a_subclass_is_called_with_two_arguments():
    images = np.random.default_rng(0).integers(0, 256, (2, 84, 84, 3), np.uint8)
    logits = []
    for head in (RelationHead, Doubled):
        torch.manual_seed(0)
        with DefaultScope.overwrite_default_scope("mmfewshot_ext"):
            model = FewShotClassifier(dict(type="Conv4"), dict(type=head)).eval()
        query = stack(model.encode_loaded([{"img": image} for image in images], False))
        assert ("prepared" in query) == (head is RelationHead)
        logits.append(model.compare([{"classes": query["features"]}], query)["logits"])
    torch.testing.assert_close(logits[1], 2 * logits[0])
