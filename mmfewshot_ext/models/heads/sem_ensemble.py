"""The ensemble of BAM's two learners, and DBAM's self-attention-based ensemble module (SEM).

psi measures how unlike two scenes look, from Gram matrices of low-level features. It weighs
the shots and adjusts the meta learner, whose background then takes in the base classes.
"""

from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from mmengine.model import BaseModule
from torch import Tensor, nn

from mmfewshot_ext.models.options import Role
from mmfewshot_ext.registry import MODELS


@MODELS.register_module()
class SEMEnsemble(BaseModule):
    """Without ``attention`` this is BAM's ensemble.

    Args:
        in_channels: Of the features behind psi.
        attention: Config of the module applied to them first, such as ``SEMAttention``.
        num_shots: The K for which shot weights are learnt. Any other K weighs shots the same.
    """

    option_roles: ClassVar = {"num_shots": Role.TRAINING}

    def __init__(
        self,
        in_channels: int,
        attention: dict | None = None,
        num_shots: int = 1,
        init_cfg: dict | None = None,
    ):
        super().__init__(init_cfg)
        self.attention = attention and MODELS.build(dict(attention, in_channels=in_channels))
        self.g = nn.Parameter(torch.tensor([1.0, 0.0]))
        self.c = nn.Parameter(torch.tensor([1.0, 0.0]))
        self._build_shot_net(num_shots)

    def _load_from_state_dict(self, state_dict: dict, prefix: str, *rest: Any, **more: Any) -> None:
        """For testing, take the shape of the weights, whatever K they were trained with."""
        if not self.training and f"{prefix}g" in state_dict:
            self._build_shot_net(len(state_dict.get(f"{prefix}shot_net.2.bias", [0])))
            self.eval()
        super()._load_from_state_dict(state_dict, prefix, *rest, **more)

    def _build_shot_net(self, num_shots: int) -> None:
        self.num_shots = num_shots
        self.shot_net = None
        if num_shots > 1:
            layers = nn.Linear(num_shots, 2), nn.ReLU(), nn.Linear(2, num_shots)
            self.shot_net = nn.Sequential(*layers).to(self.g.device)

    def gram(self, features: Tensor) -> Tensor:
        """Cosines between the channels of N x C x h x w features, N x C x C."""
        # In halves, the products would overflow and the attention's gradient would underflow.
        with torch.autocast("cuda" if features.is_cuda else "cpu", enabled=False):
            features = features.float()
            rows = (self.attention(features) if self.attention else features).flatten(2)
            products = rows @ rows.mT
            # The floor keeps the gradient of a dead channel's norm finite.
            norms = products.diagonal(dim1=1, dim2=2).clamp(min=1e-30).sqrt()
            return products / (norms[:, :, None] * norms[:, None] + 1e-7)

    def psi(self, query: Tensor, shots: Tensor) -> Tensor:
        """Q x K distances between Gram matrices of Q x C x C and Q x K x C x C."""
        return torch.linalg.vector_norm(query[:, None] - shots, dim=(2, 3)) / query.shape[-1]

    def shot_weights(self, psi: Tensor) -> Tensor:
        """Q x K weights that sum to one, whatever the order of the shots."""
        if self.shot_net is None:
            return torch.zeros_like(psi).softmax(1)
        # There is no branch on K, so that one exported graph serves every K.
        ascending, order = psi.sort(1)
        logits = self.shot_net(F.pad(ascending, (0, self.num_shots))[:, : self.num_shots])
        logits = logits.gather(1, order.argsort(1).clamp(max=self.num_shots - 1))
        fits = torch.ones_like(psi).sum(1, keepdim=True) == self.num_shots
        return (logits.float() * fits).softmax(1)

    def forward(self, meta_logits: Tensor, base_map: Tensor, psi: Tensor) -> Tensor:
        """The final logits, Q x 2 x h x w, from those and Q x h x w base probabilities."""
        adjusted = self.g[0] * meta_logits.float().softmax(1) + self.g[1] * psi[:, None, None, None]
        background = self.c[0] * adjusted[:, 0] + self.c[1] * base_map
        return torch.stack([background, adjusted[:, 1]], dim=1)

    def log_values(self) -> dict[str, Tensor]:
        """With one shot psi moves the decision by g1 * (1 - c0) * psi: these show if it does."""
        values = torch.cat([self.g, self.c]).detach()
        return dict(zip(("g0", "g1", "c0", "c1"), values, strict=True))
