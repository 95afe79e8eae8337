"""A segmentor of your own: PANet (Wang et al., ICCV 2019).

Each pixel of a query goes to the nearer of two prototypes, the mean features of the support's
background and of its object. Training also runs this backwards, from the query to the support.

Axes: N images, K shots, Q queries, B episodes, C channels; H x W pixels, h x w cells.
"""

import torch
import torch.nn.functional as F

from mmfewshot_ext.models.segmentors import FewShotSegmentor
from mmfewshot_ext.registry import MODELS


@MODELS.register_module()
class PANet(FewShotSegmentor):
    def __init__(self, backbone, scale=20.0, **options):
        super().__init__(**options)  # threshold, data_preprocessor and init_cfg
        self.backbone = MODELS.build(backbone)
        self.scale = scale

    def encode_query(self, images):
        """N x 3 x H x W images to a dict of tensors with a row for each."""
        return {"features": self.backbone(images)[-1]}  # N x C x h x w

    def encode_shots(self, images, masks):
        """A dict for each of N x H x W masks. There are N images, or one for all the masks."""
        return self.pool(self.encode_query(images)["features"], masks)

    def pool(self, features, masks):
        # A mask holds 0 on the background and 1 on the object. Its 255 is on neither side.
        sides = torch.stack([masks == 0, masks == 1], dim=1).float()  # N x 2 x H x W
        weights = F.adaptive_avg_pool2d(sides, features.shape[2:])  # N x 2 x h x w
        sums = weights.flatten(2) @ features.flatten(2).mT  # N x 2 x C
        return [{"sums": each} for each in sums]

    def merge_shots(self, shots):
        """One class's support from its K shots. Only directions matter, so sums will do."""
        return {"prototypes": F.normalize(sum(shot["sums"] for shot in shots), dim=1)}  # 2 x C

    def compare(self, supports, query):
        """Q queries against one support each, or all against one."""
        prototypes = torch.stack([support["prototypes"] for support in supports])  # Q x 2 x C
        features = F.normalize(query["features"], dim=1)
        cosines = (prototypes @ features.flatten(2)).unflatten(2, features.shape[2:])
        logits = self.scale * cosines  # Q x 2 x h x w: background, foreground
        return {"logits": logits, "confidence": logits.softmax(1)[:, 1].amax((1, 2))}

    def loss(self, support_images, support_labels, query_images, query_labels, **rest):
        """B x K x 3 x H x W and B x K x H x W for the supports, and K = 1 for the queries."""
        num_shots = support_labels.shape[1]
        support_labels, query_labels = support_labels.flatten(0, 1), query_labels.flatten(0, 1)
        examples = self.encode_query(support_images.flatten(0, 1))
        query = self.encode_query(query_images.flatten(0, 1))

        shots = self.pool(examples["features"], support_labels)
        starts = range(0, len(shots), num_shots)
        supports = [self.merge_shots(shots[start : start + num_shots]) for start in starts]
        logits = self.compare(supports, query)["logits"]

        # Prototype alignment: each query, with its predicted mask, segments its own supports.
        predicted = self.pool(query["features"], logits.argmax(1))
        backwards = [self.merge_shots([shot]) for shot in predicted for _ in range(num_shots)]
        aligned = self.compare(backwards, examples)["logits"]
        # Every value with "loss" in its name is summed, and all are logged.
        return {
            "loss_query": cross_entropy(logits, query_labels),
            "loss_alignment": cross_entropy(aligned, support_labels),
        }


def cross_entropy(logits, masks):
    logits = F.interpolate(logits, masks.shape[1:], mode="bilinear", align_corners=True)
    return F.cross_entropy(logits, masks.long(), ignore_index=255)
