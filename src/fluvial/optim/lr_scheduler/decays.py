"""Schedules that scale the rates.

Most multiply the optimizer's current rate, not the base rate, so that several can act on one optimizer.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from fluvial.optim.lr_scheduler.base import LRScheduler, Rate, state_of
from fluvial.optim.optimizer import Optimizer


class _Scaling(LRScheduler):
    def _scale(self, step: int) -> float:
        """The rate at `step`, over the base rate."""
        raise NotImplementedError

    def _change(self, step: int) -> float:
        """The rate at `step`, over the rate before it."""
        return self._scale(step) / self._scale(step - 1)

    def get_lr(self) -> list[Rate]:
        step = self.last_epoch
        change = self._scale(0) if step == 0 else 1 if self._is_initial else self._change(step)
        return [rate * change for rate in self._rates()]

    def _get_closed_form_lr(self) -> list[Rate]:
        return [rate * self._scale(self.last_epoch) for rate in self.base_lrs]


class StepLR(_Scaling):
    """Multiplies the rates by `gamma` every `step_size` steps.

    >>> optimizer = flow.optim.SGD([flow.ones(1)], lr=1.0)
    >>> schedule = StepLR(optimizer, step_size=2, gamma=0.5)
    >>> for _ in range(5):
    ...     optimizer.step()
    ...     schedule.step()
    >>> schedule.get_last_lr()
    [0.25]
    """

    def __init__(self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1) -> None:
        self._require(step_size > 0, f"step_size must be positive, but got {step_size}.")
        self.step_size, self.gamma = step_size, gamma
        super().__init__(optimizer, last_epoch)

    def _scale(self, step: int) -> float:
        return self.gamma ** (step // self.step_size)

    def _change(self, step: int) -> float:
        return 1 if step % self.step_size else self.gamma


class MultiStepLR(_Scaling):
    """Multiplies the rates by `gamma` at each of the steps `milestones`."""

    def __init__(
        self, optimizer: Optimizer, milestones: Iterable[int], gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.milestones, self.gamma = Counter(milestones), gamma
        super().__init__(optimizer, last_epoch)

    def _scale(self, step: int) -> float:
        return self.gamma ** sum(count for milestone, count in self.milestones.items() if 0 <= milestone <= step)

    def _change(self, step: int) -> float:
        return self.gamma ** self.milestones.get(step, 0)


class ExponentialLR(_Scaling):
    """Multiplies the rates by `gamma` at every step."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        self.gamma = gamma
        super().__init__(optimizer, last_epoch)

    def _scale(self, step: int) -> float:
        return self.gamma**step

    def _change(self, step: int) -> float:
        return self.gamma


class ConstantLR(_Scaling):
    """Scales the rates by `factor` for the first `total_iters` steps."""

    def __init__(self, optimizer: Optimizer, factor: float = 1 / 3, total_iters: int = 5, last_epoch: int = -1) -> None:
        self._require(0 <= factor <= 1, f"factor must be in [0, 1], but got {factor}.")
        self.factor, self.total_iters = factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _scale(self, step: int) -> float:
        return self.factor if step < self.total_iters else 1

    def _change(self, step: int) -> float:
        return 1 / self.factor if step == self.total_iters else 1

    def get_lr(self) -> list[Rate]:
        # No change can bring a rate back from 0.
        return super().get_lr() if self.factor else self._get_closed_form_lr()


class LinearLR(_Scaling):
    """Scales the rates by a factor that moves from `start_factor` to `end_factor` in `total_iters` steps."""

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        self._require(0 < start_factor <= 1, f"start_factor must be in (0, 1], but got {start_factor}.")
        self._require(0 <= end_factor <= 1, f"end_factor must be in [0, 1], but got {end_factor}.")
        self.start_factor, self.end_factor, self.total_iters = start_factor, end_factor, total_iters
        super().__init__(optimizer, last_epoch)

    def _scale(self, step: int) -> float:
        return self.start_factor + (self.end_factor - self.start_factor) * _progress(step, self.total_iters)

    def _change(self, step: int) -> float:
        return super()._change(step) if step <= self.total_iters else 1


class PolynomialLR(_Scaling):
    """Scales the rates by `(1 - step / total_iters) ** power`, down to 0."""

    def __init__(self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1) -> None:
        self.total_iters, self.power = total_iters, power
        super().__init__(optimizer, last_epoch)

    def _scale(self, step: int) -> float:
        return (1 - _progress(step, self.total_iters)) ** self.power

    def _change(self, step: int) -> float:
        left = self.total_iters - step
        return (left / (left + 1)) ** self.power if left >= 0 else 1


def _progress(step: int, total: int) -> float:
    return min(step, total) / total if total else 0


class CosineAnnealingLR(LRScheduler):
    """Lowers the rates to `eta_min` in `T_max` steps, along half a cosine. After that, the cosine goes on."""

    def __init__(self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1) -> None:
        self.T_max, self.eta_min = T_max, eta_min
        super().__init__(optimizer, last_epoch)

    def _height(self, step: int) -> float:
        self._require(self.T_max or not step, "T_max must not be 0.")
        return (1 + math.cos(math.pi * step / self.T_max)) / 2 if step else 1

    def get_lr(self) -> list[Rate]:
        if self._is_initial:
            return self._rates()
        if self._step_count == 1:  # a step of the optimizer was taken at another schedule's rate
            return self._get_closed_form_lr()
        before, now = self._height(self.last_epoch - 1), self._height(self.last_epoch)
        if before == 0:  # no factor leads up from the trough
            return [rate + (base - self.eta_min) * now for rate, base in zip(self._rates(), self.base_lrs)]
        return [self.eta_min + (rate - self.eta_min) * now / before for rate in self._rates()]

    def _get_closed_form_lr(self) -> list[Rate]:
        return [self.eta_min + (base - self.eta_min) * self._height(self.last_epoch) for base in self.base_lrs]


class _ByFunctions(LRScheduler):
    def __init__(
        self,
        optimizer: Optimizer,
        lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]],
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        self.lr_lambdas = self._per_group("lr_lambda", lr_lambda)
        if not all(map(callable, self.lr_lambdas)):
            raise TypeError(f"{type(self).__name__}: lr_lambda must be a function of the step, but got {lr_lambda!r}.")
        super().__init__(optimizer, last_epoch)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"lr_lambdas": [state_of(function) for function in self.lr_lambdas]}

    def _parts(self) -> list[Any]:
        return self.lr_lambdas

    def _load_parts(self, state_dict: Mapping[str, Any]) -> dict[str, Any]:
        for function, saved in zip(self.lr_lambdas, state_dict["lr_lambdas"]):
            if saved:
                vars(function).update(saved)
        return {"lr_lambdas": self.lr_lambdas}


class LambdaLR(_ByFunctions):
    """Sets each rate to its base rate times `lr_lambda(step)`. There may be a function for each group."""

    def get_lr(self) -> list[Rate]:
        return [rate * scale(self.last_epoch) for rate, scale in zip(self.base_lrs, self.lr_lambdas)]


class MultiplicativeLR(_ByFunctions):
    """Multiplies each rate by `lr_lambda(step)` at every step. There may be a function for each group."""

    def get_lr(self) -> list[Rate]:
        if self._is_initial:
            return self._rates()
        return [rate * change(self.last_epoch) for rate, change in zip(self._rates(), self.lr_lambdas)]
