"""The learning rate schedule of the BAM authors' code."""

from mmengine.optim import PolyLR

from mmfewshot_ext.registry import PARAM_SCHEDULERS


@PARAM_SCHEDULERS.register_module()
class BAMPolyLR(PolyLR):
    """Step t of N, counted from 1, has the rate ``lr * (1 - t / N) ** power``.

    So the first step has already decayed, and the last has a rate of zero. mmengine's ``PolyLR``
    starts at the full rate, which makes each of its rates ``(N / (N - 1)) ** power`` times ours.
    The arguments are those of ``PolyLR``.
    """

    def _get_value(self) -> list[float]:
        rates = super()._get_value()
        if self.last_step > 0:
            return rates  # each follows from the rate before it, by the same factor as in BAM
        first_decay = (1 - 1 / (self.end - self.begin)) ** self.power
        return [self.eta_min + (rate - self.eta_min) * first_decay for rate in rates]
