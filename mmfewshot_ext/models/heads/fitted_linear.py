"""The default classifier: a blend of linear rules, weighted by how they do on the examples.

The cosine to each class's mean is hard to beat on everyday objects. Ridge regression on several
blocks is far better on cells, scans and textures. Each example is predicted from all the others
by each rule, and those predictions say how far to trust the rule. While the examples are few, the
choice rests mostly on how far apart the classes are.
"""

from typing import ClassVar

import torch
import torch.nn.functional as F
from mmengine.model import BaseModule
from torch import Tensor
from tqdm import tqdm

from mmfewshot_ext.errors import PROGRESS_DELAY, FewShotError
from mmfewshot_ext.models.layers.linear_rules import TINY, Rule, cosine_rule, ridge_rule
from mmfewshot_ext.models.options import Role
from mmfewshot_ext.registry import MODELS
from mmfewshot_ext.structures import Encoded

TOKEN_WEIGHTS = (2 / 5**0.5, 1 / 5**0.5)
"""The cosine rule counts the class token twice as much as the mean patch."""
SCALE_DEVIATION = 0.7
"""How far the logarithm of a rule's best scale typically lies from that of its usual scale."""
EVIDENCE = 0.5
"""What a left-out example counts for. It is under 1 because all are predicted from one set."""
EVEN_DISTANCE = 0.7
"""Where classes are this far apart, all rules start level. Everyday objects are further apart."""
ODDS_PER_DISTANCE = 20.0
"""How fast the logarithm of the cosine rule's starting odds grows with that distance, with one
example a class. More examples speak for themselves, so the root of their number divides it."""
DOUBT = 1.7
"""A regression on very few examples is too sure. It loses this share of its scale, divided by
the number of all examples, which is at least 2."""


@MODELS.register_module()
class FittedLinearHead(BaseModule):
    """Has no weights. It takes the N x blocks x 4 x C features of :class:`ViTStatistics`.

    The support is one linear layer, so a query costs the same however many examples there were.

    Args:
        penalty: Of the ridge regressions, where the examples' total variance is 1.
        cosine_scale: The usual factor from the cosine rule's outputs to logits, for examples
            that are all unlike each other. The examples correct it.
        ridge_scale: Likewise for the ridge regressions.
    """

    option_roles: ClassVar = dict.fromkeys(
        ("penalty", "cosine_scale", "ridge_scale"), Role.ENCODING
    )

    def __init__(self, penalty: float = 0.05, cosine_scale: float = 20.0, ridge_scale: float = 7.0):
        super().__init__()
        if penalty <= 0:
            raise ValueError(f"penalty must be above 0, not {penalty}")
        self.penalty = penalty
        self.cosine_scale = cosine_scale
        self.ridge_scale = ridge_scale

    def fit(self, features: Tensor, labels: Tensor, num_classes: int) -> Encoded:
        """The W x D ``weight`` and the ``bias`` of the blended rule."""
        if features.ndim != 4 or features.shape[2] != 4:
            raise FewShotError(
                "FittedLinearHead needs the N x blocks x 4 x C features of ViTStatistics, but "
                f"the backbone gives {' x '.join(map(str, features.shape))}"
            )
        if not features.isfinite().all():
            raise FewShotError("The backbone gives NaN for an example: check its weights")
        # The inverses need float64, which not every device has.
        parts = F.normalize(features.detach().cpu().double(), dim=-1)
        members = F.one_hot(labels.cpu(), num_classes).double()
        rules = self.rules(parts, members)
        log_odds = parts.new_zeros(len(rules))
        distance = class_distance(self.summary(parts)[:, -1], members)
        shots = len(parts) / num_classes
        log_odds[0] = ODDS_PER_DISTANCE * (distance - EVEN_DISTANCE) / shots**0.5
        shares = blend(rules, members, log_odds)
        weight = torch.tensordot(shares, torch.stack([rule.weight for rule in rules]), dims=1)
        bias = shares @ torch.stack([rule.bias for rule in rules])
        device = features.device
        return {"weight": weight.float().to(device), "bias": bias.float().to(device)}

    def rules(self, parts: Tensor, members: Tensor) -> list[Rule]:
        """The cosine rule, then ridge regressions on the last two blocks, three, and so on."""
        rules = [self._cosine(parts, members)]
        if len(parts) > 1:
            firsts = range(max(parts.shape[1] - 1, 1))[::-1]
            progress = tqdm(firsts, "Fitting", delay=PROGRESS_DELAY, leave=False, disable=None)
            rules += [self._ridge(parts, members, first) for first in progress]
        return rules

    def _cosine(self, parts: Tensor, members: Tensor) -> Rule:
        factors = parts.new_zeros(parts.shape[1:])
        factors[-1, :2] = parts.new_tensor(TOKEN_WEIGHTS)[:, None]
        vectors = _chosen(parts, factors)
        # The more alike the examples are, the harder the task, and the less sure the scores.
        scale = self.cosine_scale * vectors.var(0, correction=min(len(vectors) - 1, 1)).sum()
        return _for_all_parts(cosine_rule(vectors, members), factors, scale.reshape(1))

    def _ridge(self, parts: Tensor, members: Tensor, first_block: int) -> Rule:
        # Each statistic of each block gets the same share of the variance.
        variances = parts.var(0).sum(-1, keepdim=True).clamp(min=TINY)
        factors = (variances * variances[first_block:].numel()).rsqrt().repeat(1, 1, parts.shape[3])
        factors[:first_block] = 0
        rule = ridge_rule(_chosen(parts, factors), members, self.penalty)
        # Regression favours the classes that have more examples, which this makes up for.
        counts = members.sum(0).clamp(min=1)
        scale = self.ridge_scale * (1 - DOUBT / len(parts))
        return _for_all_parts(rule, factors, scale * (counts.mean() / counts).sqrt())

    def forward(self, support: Encoded, queries: Tensor) -> Tensor:
        """Logits, Q x W."""
        # The terms of the product nearly cancel, so half precision would not do.
        with torch.autocast(queries.device.type, enabled=False):
            parts = F.normalize(queries.float(), dim=-1).flatten(1)
            return F.linear(parts, support["weight"], support["bias"])

    def scores(self, logits: Tensor) -> Tensor:
        """Probabilities over the classes, if each class is equally likely beforehand."""
        return logits.softmax(dim=-1)

    def summary(self, features: Tensor) -> Tensor:
        """N x blocks x 2C: what each image shows. The cosine rule compares the last block's."""
        tokens = F.normalize(features[:, :, :2].float(), dim=-1)
        return (tokens * tokens.new_tensor(TOKEN_WEIGHTS)[:, None]).flatten(2)

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        """The cross-entropy. Its gradient reaches a backbone through the queries only."""
        return F.cross_entropy(logits, labels)


def class_distance(vectors: Tensor, members: Tensor) -> Tensor:
    """1 minus the mean cosine between examples of different classes, each class counting alike."""
    means = members.T @ vectors.to(members.dtype) / members.sum(0).clamp(min=1)[:, None]
    pairs = max(len(means) * (len(means) - 1), 1)
    return 1 - (means.sum(0).square().sum() - means.square().sum()) / pairs


def blend(rules: list[Rule], members: Tensor, log_odds: Tensor) -> Tensor:
    """The factor of each rule in the blend.

    Every rule is tried at a range of scales. Each such pair counts in proportion to the
    probability that it gives to the true classes of the left-out examples, to how usual its
    scale is, and to its rule's starting odds, whose logarithms are ``log_odds``. So a few
    examples move the blend a little, and many settle it.
    """
    counts = members @ members.sum(0)
    # Each class has the same say. A class's only example cannot be predicted from the others.
    say = (counts > 1) / counts
    say *= (counts > 1).sum() / say.sum().clamp(min=TINY)
    steps = torch.linspace(-3, 3, 13, dtype=members.dtype)
    scales = (SCALE_DEVIATION * steps).exp()
    errors = [
        say @ F.cross_entropy(scale * rule.left_out, members, reduction="none")
        for rule in rules
        for scale in scales
    ]
    belief = -EVIDENCE * torch.stack(errors).view(len(rules), -1) - steps.square() / 2
    belief += log_odds[:, None]
    return belief.flatten().softmax(0).view_as(belief) @ scales


def _chosen(parts: Tensor, factors: Tensor) -> Tensor:
    """N x D: the values of ``parts`` whose factor is not zero, times that factor."""
    return parts[:, factors > 0].mul_(factors[factors > 0])


def _for_all_parts(rule: Rule, factors: Tensor, scales: Tensor) -> Rule:
    """Restate a rule on :func:`_chosen` values as one on all parts, and scale each class."""
    weight = rule.weight.new_zeros(len(rule.weight), *factors.shape)
    weight[:, factors > 0] = rule.weight * factors[factors > 0]
    return Rule(scales[:, None] * weight.flatten(1), scales * rule.bias, scales * rule.left_out)
