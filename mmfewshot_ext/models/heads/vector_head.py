"""What the classification baselines share: each treats an image as one vector."""

from collections.abc import Callable, Sequence
from typing import ClassVar

import torch
import torch.nn.functional as F
from mmengine.model import BaseModule
from torch import Tensor

from mmfewshot_ext.errors import FewShotError
from mmfewshot_ext.models.options import Role
from mmfewshot_ext.structures import Encoded


class VectorHead(BaseModule):
    """Base class of heads that see every example. Feature maps are flattened.

    Args:
        center: A vector to subtract from all features, such as the training images' mean.
        normalize: Scale all features to length 1, after ``center`` is subtracted.
    """

    option_roles: ClassVar[dict[str, Role]] = {"center": Role.ENCODING, "normalize": Role.ENCODING}

    def __init__(self, center: Sequence[float] | None = None, normalize: bool = False):
        super().__init__()
        self.register_buffer("center", torch.tensor(center or 0.0), persistent=False)
        self.normalize = normalize

    def vectors(self, features: Tensor) -> Tensor:
        """Turn N x ... features into the N x C vectors that the method works on."""
        vectors = features.flatten(1).float()
        if self.center.ndim and len(self.center) != vectors.shape[1]:
            raise FewShotError(
                f"model.head.center has {len(self.center)} values, but an image's features "
                f"have {vectors.shape[1]}"
            )
        vectors = vectors - self.center
        return F.normalize(vectors) if self.normalize else vectors

    def fit(self, features: Tensor, labels: Tensor, num_classes: int) -> Encoded:
        """Keep the N x C ``examples``, and their classes as the N x W one-hot ``members``."""
        examples = self.vectors(features)
        return {"examples": examples, "members": F.one_hot(labels, num_classes).to(examples)}

    def scores(self, logits: Tensor) -> Tensor:
        """Probabilities over the classes."""
        return logits.softmax(dim=-1)

    def loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Only the heads that are trained on episodes have a loss."""
        raise FewShotError(
            f"{type(self).__name__} cannot train a backbone. Train one with another head, such "
            "as PrototypicalHead, and give that checkpoint when you test this config"
        )


def class_means(vectors: Tensor, members: Tensor) -> Tensor:
    """W x C means of N x C vectors, which count for each class as the N x W ``members`` say."""
    return members.T @ vectors / members.sum(0)[:, None]


def cosines(vectors: Tensor, classes: Tensor) -> Tensor:
    """The N x W cosines between N x C vectors and W x C classes."""
    return F.normalize(vectors) @ F.normalize(classes).T


def fine_tune(
    classes: Tensor, loss: Callable[..., Tensor], data: Sequence[Tensor], steps: int, lr: float
) -> Tensor:
    """Move ``classes`` with Adam to lower ``loss(classes, *data)``, even during inference."""
    precise = torch.autocast(classes.device.type, enabled=False)
    with torch.inference_mode(False), torch.enable_grad(), precise:
        # Autograd cannot use tensors that were made in inference mode, but it can use copies.
        classes, *data = (tensor.detach().float().clone() for tensor in (classes, *data))
        optimizer = torch.optim.Adam([classes.requires_grad_()], lr=lr)
        for _ in range(steps):
            optimizer.zero_grad()
            loss(classes, *data).backward()
            optimizer.step()
    return classes.detach()
