"""Schedules that are a formula of the step. As in OneFlow, a resumed one is given its `last_step`."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Iterable, Sequence

from fluvial.optim.lr_scheduler.base import LRScheduler, Rate, unshared
from fluvial.optim.optimizer import Optimizer

__all__ = [
    "CosineDecayLR", "ExponentialDecayLR", "InverseTimeDecayLR", "LinearCosineDecayLR", "NaturalExpDecayLR",
    "PiecewiseConstantLR", "PiecewiseScalingLR", "PolynomialDecayLR",
]  # fmt: skip


class Schedule(LRScheduler):
    def __init__(self, optimizer: Optimizer, last_step: int, verbose: bool) -> None:
        self._attach(optimizer)
        self._require_count("last_step", last_step, -1)
        for group in optimizer.param_groups:
            group.setdefault("initial_lr", unshared(group["lr"]))
        self.verbose = verbose
        super().__init__(optimizer, last_step)

    @property
    def last_step(self) -> int:
        """OneFlow's name for `last_epoch`."""
        return self.last_epoch

    def _rate(self, base: Rate, step: int) -> Rate:
        raise NotImplementedError

    def get_lr(self) -> list[Rate]:
        return [self._rate(base, self.last_epoch) for base in self.base_lrs]

    def _set_rates(self, rates: Iterable[Rate]) -> None:
        super()._set_rates(rates)
        if self.verbose:
            print(f"{type(self).__name__}: the rates for step {self.last_epoch} are {self._last_lr}.")


class _ByRate(Schedule):
    def __init__(
        self,
        optimizer: Optimizer,
        steps: int,
        decay_rate: float,
        staircase: bool = False,
        last_step: int = -1,
        verbose: bool = False,
    ) -> None:
        self._require_count("steps", steps)
        self._require(decay_rate >= 0, f"decay_rate cannot be negative, but got {decay_rate}.")
        self.steps, self.decay_rate, self.staircase = steps, decay_rate, staircase
        super().__init__(optimizer, last_step, verbose)

    def _periods(self, step: int) -> float:
        return step // self.steps if self.staircase else step / self.steps


class ExponentialDecayLR(_ByRate):
    """`base * decay_rate ** p`, where p is the step over `steps`, rounded down if `staircase`.

    >>> ExponentialDecayLR(flow.optim.SGD([flow.ones(1)], lr=1.0), 10, 0.25, last_step=4).get_last_lr()
    [0.5]
    """

    def _rate(self, base: Rate, step: int) -> Rate:
        return base * self.decay_rate ** self._periods(step)


class InverseTimeDecayLR(_ByRate):
    """`base / (1 + decay_rate * p)`, with the p of `ExponentialDecayLR`.

    >>> InverseTimeDecayLR(flow.optim.SGD([flow.ones(1)], lr=1.0), 10, 0.5, last_step=4).get_last_lr()
    [0.8]
    """

    def _rate(self, base: Rate, step: int) -> Rate:
        return base / (1 + self.decay_rate * self._periods(step))


class NaturalExpDecayLR(_ByRate):
    """`base * exp(-decay_rate * p)`, with the p of `ExponentialDecayLR`.

    >>> NaturalExpDecayLR(flow.optim.SGD([flow.ones(1)], lr=1.0), 10, 0.5, staircase=True, last_step=4).get_last_lr()
    [1.0]
    """

    def _rate(self, base: Rate, step: int) -> Rate:
        return base * math.exp(-self.decay_rate * self._periods(step))


class PolynomialDecayLR(Schedule):
    """Falls to `end_learning_rate` in `decay_batch` steps. With `cycle` it then falls again, as if it had more.

    This is OneFlow's `PolynomialLR`.

    >>> PolynomialDecayLR(flow.optim.SGD([flow.ones(1)], lr=1.0), 10, last_step=4).get_last_lr()
    [0.50005]
    """

    def __init__(
        self,
        optimizer: Optimizer,
        decay_batch: int,
        end_learning_rate: float = 1e-4,
        power: float = 1.0,
        cycle: bool = False,
        last_step: int = -1,
        verbose: bool = False,
    ) -> None:
        self._require_count("decay_batch", decay_batch)
        self._require(power >= 0, f"power cannot be negative, but got {power}.")
        self.decay_batch, self.end_learning_rate, self.power, self.cycle = decay_batch, end_learning_rate, power, cycle
        super().__init__(optimizer, last_step, verbose)

    def _rate(self, base: Rate, step: int) -> Rate:
        step = max(step, 1) if self.cycle else min(step, self.decay_batch)
        length = self.decay_batch * (math.ceil(step / self.decay_batch) if self.cycle else 1)
        return (base - self.end_learning_rate) * (1 - step / length) ** self.power + self.end_learning_rate


class CosineDecayLR(Schedule):
    """Falls along half a cosine to `alpha` of the base rate in `decay_steps`, and stays there.

    >>> CosineDecayLR(flow.optim.SGD([flow.ones(1)], lr=1.0), 10, last_step=4).get_last_lr()
    [0.5]
    """

    def __init__(
        self, optimizer: Optimizer, decay_steps: int, alpha: float = 0.0, last_step: int = -1, verbose: bool = False
    ) -> None:
        self._require_count("decay_steps", decay_steps)
        self.decay_steps, self.alpha = decay_steps, alpha
        super().__init__(optimizer, last_step, verbose)

    def _rate(self, base: Rate, step: int) -> Rate:
        height = (1 + math.cos(math.pi * min(step / self.decay_steps, 1))) / 2
        return base * ((1 - self.alpha) * height + self.alpha)


class LinearCosineDecayLR(Schedule):
    """A line that falls for `steps`, plus `alpha`, times `num_periods` of a cosine, plus `beta`.

    >>> LinearCosineDecayLR(flow.optim.SGD([flow.ones(1)], lr=1.0), 10, last_step=4).get_last_lr()
    [0.251]
    """

    def __init__(
        self,
        optimizer: Optimizer,
        steps: int,
        num_periods: float = 0.5,
        alpha: float = 0.0,
        beta: float = 0.001,
        last_step: int = -1,
        verbose: bool = False,
    ) -> None:
        self._require_count("steps", steps)
        self.steps, self.num_periods, self.alpha, self.beta = steps, num_periods, alpha, beta
        super().__init__(optimizer, last_step, verbose)

    def _rate(self, base: Rate, step: int) -> Rate:
        done = min(step / self.steps, 1)
        return base * ((self.alpha + 1 - done) * (1 + math.cos(math.tau * self.num_periods * done)) / 2 + self.beta)


class PiecewiseConstantLR(Schedule):
    """The rate is `values[i]` up to the step `boundaries[i]`, inclusive, and the last of them afterwards.

    >>> PiecewiseConstantLR(flow.optim.SGD([flow.ones(1)]), [5], [1, 0.1], last_step=4).get_last_lr()
    [1]
    """

    def __init__(
        self,
        optimizer: Optimizer,
        boundaries: Sequence[int],
        values: Sequence[float],
        last_step: int = -1,
        verbose: bool = False,
    ) -> None:
        self.boundaries, self.values = list(boundaries), list(values)
        self._require(
            len(values) == len(boundaries) + 1 and all(a < b for a, b in itertools.pairwise(boundaries)),
            f"expected rising boundaries, and a value before each and after the last, not {boundaries} and {values}.",
        )
        super().__init__(optimizer, last_step, verbose)

    def _rate(self, base: Rate, step: int) -> Rate:
        return self.values[bisect.bisect_left(self.boundaries, step)]


class PiecewiseScalingLR(PiecewiseConstantLR):
    """After each of `boundaries`, the base rate times its `scale`. One number serves them all, and is not cumulative.

    >>> PiecewiseScalingLR(flow.optim.SGD([flow.ones(1)], lr=1.0), [2, 4], 0.1, last_step=4).get_last_lr()
    [0.1]
    """

    def __init__(
        self,
        optimizer: Optimizer,
        boundaries: Sequence[int],
        scale: float | Sequence[float],
        last_step: int = -1,
        verbose: bool = False,
    ) -> None:
        scales = scale if isinstance(scale, Sequence) else [scale] * len(boundaries)
        super().__init__(optimizer, boundaries, [1, *scales], last_step, verbose)

    def _rate(self, base: Rate, step: int) -> Rate:
        return base * super()._rate(base, step)
