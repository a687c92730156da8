"""A schedule that follows a metric."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import SupportsFloat

from fluvial.optim.lr_scheduler.base import LRScheduler
from fluvial.optim.optimizer import Optimizer


class ReduceLROnPlateau(LRScheduler):
    """Multiplies the rates by `factor` once a metric has not improved by `threshold` for over `patience` steps.

    It then waits `cooldown` steps before it counts again. No rate falls below `min_lr`, or changes by `eps` or less.

    >>> schedule = ReduceLROnPlateau(flow.optim.SGD([flow.ones(1)], lr=1.0), patience=1)
    >>> for loss in 3, 2, 2, 2:
    ...     schedule.step(loss)
    >>> schedule.get_last_lr()
    [0.1]
    """

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float | Sequence[float] = 0,
        eps: float = 1e-8,
    ) -> None:
        self._attach(optimizer)
        self._require(factor < 1, f"factor must be less than 1, but got {factor}.")
        self._require_choice("mode", mode, ("min", "max"))
        self._require_choice("threshold_mode", threshold_mode, ("rel", "abs"))
        self.mode, self.threshold, self.threshold_mode = mode, threshold, threshold_mode
        self.factor, self.patience, self.cooldown, self.eps = factor, patience, cooldown, eps
        self.min_lrs = self._per_group("min_lr", min_lr)
        self.default_min_lr = None if isinstance(min_lr, list | tuple) else min_lr
        self.best = self.mode_worse = math.inf if mode == "min" else -math.inf
        self.last_epoch = self.num_bad_epochs = self.cooldown_counter = 0
        self._last_lr = self._rates()

    @property
    def in_cooldown(self) -> bool:
        """Whether the last reduction was so recent that bad epochs are not counted yet."""
        return self.cooldown_counter > 0

    def step(self, metrics: SupportsFloat, epoch: int | None = None) -> None:  # type: ignore[override]
        """Take note of the metric's latest value."""
        value = float(metrics)
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self.num_bad_epochs += 1
        if self._is_better(value, self.best):
            self.best, self.num_bad_epochs = value, 0
        if self.in_cooldown:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        rates = self._rates()
        if self.num_bad_epochs > self.patience:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
            lowered = [max(float(rate) * self.factor, floor) for rate, floor in zip(rates, self._floors())]
            rates = [new if float(old) - new > self.eps else old for old, new in zip(rates, lowered)]
        self._set_rates(rates)

    def _is_better(self, value: float, best: float) -> bool:
        margin = -self.threshold if self.mode == "min" else self.threshold
        bar = best * (1 + margin) if self.threshold_mode == "rel" else best + margin
        return value < bar if self.mode == "min" else value > bar

    def _floors(self) -> list[float]:
        if len(self.min_lrs) != len(self._groups):
            if self.default_min_lr is None:
                raise RuntimeError(
                    f"ReduceLROnPlateau: the optimizer now has {len(self._groups)} parameter groups, but `min_lrs` is"
                    f" {self.min_lrs}. Give it a value for each."
                )
            self.min_lrs = self._per_group("min_lr", self.default_min_lr)
        return self.min_lrs
