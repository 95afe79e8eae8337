"""The runner, its loops and its hooks. Importing this package registers them."""

from . import muon, optim, schedulers
from .hooks import gradient_hook, loss_hook, norm_and_pictures
from .loops import image_loops, test_loop, train_loop
from .runner import FewShotRunner

__all__ = [
    "FewShotRunner",
    "gradient_hook",
    "image_loops",
    "loss_hook",
    "muon",
    "norm_and_pictures",
    "optim",
    "schedulers",
    "test_loop",
    "train_loop",
]
