"""The Muon optimiser of Jordan et al. (2024), for networks with convolutions.

PyTorch's own Muon takes only two-dimensional weights, and leaves the rest of a network to a
second optimiser.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

from mmfewshot_ext.registry import OPTIMIZERS


@OPTIMIZERS.register_module()
class MuonWithAdam(torch.optim.Optimizer):
    """Steps along the orthogonalised momentum for weight matrices, and as Adam for the rest.

    A convolution counts as a matrix with one row for each output channel. A matrix's step is
    scaled to the usual size of Adam's (Liu et al., 2025), so one learning rate serves both.

    Args:
        params: The parameters, or groups of them.
        lr: The learning rate.
        betas: The decay of the momentum, and of Adam's mean squared gradient.
        weight_decay: Decoupled, as in AdamW. Only the matrices decay.
    """

    def __init__(
        self,
        params: Iterable,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.99),
        weight_decay: float = 0.0,
    ):
        super().__init__(params, dict(lr=lr, betas=betas, weight_decay=weight_decay))

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        """Update every parameter that has a gradient."""
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None:
                    self._update(weight, weight.grad, group)

    def _update(self, weight: Tensor, gradient: Tensor, group: dict) -> None:
        state, (beta1, beta2) = self.state[weight], group["betas"]
        if not state:
            state.update(step=0, mean=torch.zeros_like(weight), square=torch.zeros_like(weight))
        state["step"] += 1
        mean = state["mean"].lerp_(gradient, 1 - beta1)
        if weight.ndim > 1 and len(weight) > 1:
            matrix = _orthogonalise(gradient.lerp(mean, beta1).flatten(1))  # Nesterov's momentum
            direction = matrix.reshape(weight.shape) * 0.2 * max(matrix.shape) ** 0.5
            weight.mul_(1 - group["lr"] * group["weight_decay"])
        else:
            square = state["square"].lerp_(gradient.square(), 1 - beta2)
            deviation = (square / (1 - beta2 ** state["step"])).sqrt()
            direction = mean / (1 - beta1 ** state["step"]) / (deviation + 1e-8)
        weight.sub_(direction, alpha=group["lr"])


def _orthogonalise(matrix: Tensor) -> Tensor:
    """Bring the singular values near to 1, by five steps of Jordan's Newton-Schulz iteration."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalise(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = 3.4445 * matrix + (2.0315 * gram @ gram - 4.775 * gram) @ matrix
    return matrix
