"""The runner, its loops and its hooks. Importing this package registers them."""

from . import (
    gradient_hook,
    hooks,
    image_loops,
    loss_hook,
    muon,
    optim,
    schedulers,
    test_loop,
    train_loop,
)
from .runner import FewShotRunner

__all__ = [
    "FewShotRunner",
    "gradient_hook",
    "hooks",
    "image_loops",
    "loss_hook",
    "muon",
    "optim",
    "schedulers",
    "test_loop",
    "train_loop",
]
