"""Finn et al., "Model-Agnostic Meta-Learning for Fast Adaptation of Deep Networks" (ICML 2017).

A few steps of gradient descent on the examples adapt all the weights of a network. Training
passes the queries' loss back through those steps, and so learns the weights to start from.
"""

import contextlib
from collections.abc import Sequence
from functools import partial
from typing import ClassVar

import torch
import torch.nn.functional as F
from mmengine.model import BaseModule
from torch import Tensor, nn
from torch.func import functional_call, grad

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.models.options import Role
from mmfewshot_ext.registry import MODELS
from mmfewshot_ext.structures import Encoded

from .few_shot import FewShotClassifier, content_key


class EpisodeNorm(nn.Module):
    """BatchNorm with no running statistics, which would not fit the adapted weights.

    It takes the batch's statistics, unless ``functional_call`` gives it ``moments``: a row of
    variances and a row of means.
    """

    moments: Tensor | None

    def __init__(self, norm: nn.BatchNorm2d):
        super().__init__()
        self.weight = norm.weight
        self.bias = norm.bias
        self.eps = norm.eps
        self.register_buffer("moments", None)

    def forward(self, x: Tensor) -> Tensor:
        if self.moments is None:
            return F.batch_norm(x, None, None, self.weight, self.bias, True, eps=self.eps)
        variance, mean = self.moments
        scale = self.weight * (variance + self.eps).rsqrt()
        shift = self.bias - mean * scale
        return torch.addcmul(shift[:, None, None], x, scale[:, None, None])


@MODELS.register_module()
class MAMLHead(BaseModule):
    """A linear layer on the flattened features.

    Args:
        in_channels: The number of values in an image's features.
        num_ways: The most classes that a support can have.
    """

    def __init__(self, in_channels: int, num_ways: int):
        super().__init__()
        self.linear = nn.Linear(in_channels, num_ways)

    def forward(self, features: Tensor) -> Tensor:
        return self.linear(features.flatten(1))

    def scores(self, logits: Tensor) -> Tensor:
        """Probabilities over the classes."""
        return logits.softmax(dim=-1)

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(logits, labels)


@MODELS.register_module()
class MAML(FewShotClassifier):
    """The support is the adapted weights. Since the whole network depends on the support, an
    image's ``features`` are its pixels, and :meth:`compare` runs the network.

    Args:
        backbone: Config of a backbone, such as ``Conv4``.
        head: Config of a ``MAMLHead``. It is built with ``num_ways``.
        num_ways: The most classes that a support can have.
        inner_rate: The learning rate of the steps on the examples.
        train_steps: How many such steps a training episode takes.
        test_steps: How many any other support takes.
        first_order: Leave out the second derivatives, which is cheaper.
        transductive: In testing, normalise the queries by their own statistics, as the paper does.
            Otherwise they get those of the examples, so that no query depends on another.
    """

    option_roles: ClassVar = {
        "train_steps": Role.TRAINING,
        "first_order": Role.TRAINING,
        "test_steps": Role.ENCODING,
    }

    def __init__(
        self,
        backbone: dict,
        head: dict,
        num_ways: int = 5,
        inner_rate: float = 0.01,
        train_steps: int = 5,
        test_steps: int = 10,
        first_order: bool = False,
        transductive: bool = False,
        data_preprocessor: dict | None = None,
        init_cfg: dict | None = None,
    ):
        super().__init__(
            backbone,
            dict(head, num_ways=num_ways),
            transductive=transductive,
            data_preprocessor=data_preprocessor,
            init_cfg=init_cfg,
        )
        if min(train_steps, test_steps) < 1 or inner_rate <= 0:
            raise FewShotError("MAML needs a positive inner_rate, train_steps and test_steps")
        self.num_ways = num_ways
        self.inner_rate = inner_rate
        self.train_steps = train_steps
        self.test_steps = test_steps
        self.first_order = first_order
        for name, module in list(self.backbone.named_modules()):
            if isinstance(module, nn.BatchNorm2d):
                self.backbone.set_submodule(name, EpisodeNorm(module))

    def encode_query(self, images: Tensor) -> Encoded:
        """``features``: the N x H x W x C pixels."""
        return {"features": images.movedim(1, -1)}

    def _fit(self, features: Tensor, labels: Tensor, num_classes: int) -> Encoded:
        if num_classes > self.num_ways:
            raise FewShotError(
                f"This MAML model has outputs for {self.num_ways} classes, but the examples have "
                f"{num_classes}: train one with num_ways={num_classes}"
            )
        order = content_key(features).argsort(stable=True)
        keeps_graph = torch.is_grad_enabled()
        # Some versions of PyTorch give no gradient at all in inference mode.
        with torch.inference_mode(False), torch.set_grad_enabled(keeps_graph):
            return self._adapted(features[order], labels.to(features.device)[order], num_classes)

    def _adapted(self, pixels: Tensor, labels: Tensor, num_classes: int) -> Encoded:
        """The weights after the steps on the examples, and any statistics for the queries."""
        weights = {name: weight for name, weight in self.named_parameters() if weight.requires_grad}
        weights |= {
            f"head.{name}": weight[:num_classes] for name, weight in self.head.named_parameters()
        }
        for _ in range(self.train_steps if self.training else self.test_steps):
            with torch.no_grad() if self.first_order else contextlib.nullcontext():
                gradients = grad(self._support_loss)(weights, pixels, labels)
            weights = {name: weights[name] - self.inner_rate * gradients[name] for name in weights}
        if self.transductive and not self.training:
            return weights
        return weights | self._moments(weights, pixels)

    def _support_loss(self, weights: Encoded, pixels: Tensor, labels: Tensor) -> Tensor:
        return self.head.loss(self._logits(weights, pixels), labels)

    def _moments(self, weights: Encoded, pixels: Tensor) -> Encoded:
        """The statistics that each norm finds in these images."""
        moments = {}

        def record(name: str, _norm: nn.Module, inputs: tuple[Tensor]) -> None:
            moments[f"{name}.moments"] = torch.stack(
                torch.var_mean(inputs[0], dim=(0, 2, 3), correction=0)
            )

        with contextlib.ExitStack() as hooks:
            for name, module in self.named_modules():
                if isinstance(module, EpisodeNorm):
                    hooks.enter_context(module.register_forward_pre_hook(partial(record, name)))
            self._logits(weights, pixels)
        return moments

    def _logits(self, weights: Encoded, pixels: Tensor) -> Tensor:
        maps = functional_call(self.backbone, _part(weights, "backbone."), pixels.movedim(-1, 1))
        return functional_call(self.head, _part(weights, "head."), maps[-1])

    def compare(self, supports: Sequence[Encoded], query: Encoded) -> dict[str, Tensor]:
        """``logits`` and ``scores`` in 0-1, both queries x classes, against one support."""
        (weights,) = supports
        logits = self._logits(weights, query["features"])
        return {"logits": logits, "scores": self.head.scores(logits)}


def _part(weights: Encoded, prefix: str) -> Encoded:
    return {key.removeprefix(prefix): weights[key] for key in weights if key.startswith(prefix)}
