"""The runner, its loops and its hooks. Importing this package registers them."""

from . import hooks, optim, test_loop, train_loop
from .runner import FewShotRunner

__all__ = ["FewShotRunner", "hooks", "optim", "test_loop", "train_loop"]
