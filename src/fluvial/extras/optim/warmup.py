"""A warm-up for any schedule."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any

from fluvial.extras.optim.schedules import Schedule
from fluvial.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau
from fluvial.optim.lr_scheduler.base import Rate
from fluvial.optim.optimizer import Optimizer


class WarmupLR(Schedule):
    """Takes the place of a schedule, or of a constant rate, for `warmup_iters` steps. Step this, not the schedule.

    It starts at `warmup_factor` of the base rate, and stays there if `warmup_method` is "constant". If that is
    "linear", it rises to the schedule's rate at `warmup_iters`, or with `ramp_to_base` to the base rate.
    With `warmup_prefix`, the schedule starts only afterwards, from its step 0.

    >>> WarmupLR(flow.optim.SGD([flow.ones(1)], lr=1.0), 0.25, 10, last_step=4).get_last_lr()
    [0.625]
    """

    def __init__(
        self,
        scheduler_or_optimizer: LRScheduler | Optimizer,
        warmup_factor: float = 1 / 3,
        warmup_iters: int = 5,
        warmup_method: str = "linear",
        warmup_prefix: bool = False,
        last_step: int = -1,
        verbose: bool = False,
        *,
        ramp_to_base: bool = False,
    ) -> None:
        self._require_count("warmup_iters", warmup_iters, 0)
        self._require_choice("warmup_method", warmup_method, ("linear", "constant"))
        self._require(0 <= warmup_factor <= 1, f"warmup_factor must be in [0, 1], but got {warmup_factor}.")
        self._require(not isinstance(scheduler_or_optimizer, ReduceLROnPlateau), "ReduceLROnPlateau needs a metric.")
        self.warmup_factor, self.warmup_iters, self.warmup_method = warmup_factor, warmup_iters, warmup_method
        self.warmup_prefix, self.ramp_to_base = warmup_prefix, ramp_to_base
        self.scheduler = scheduler_or_optimizer if isinstance(scheduler_or_optimizer, LRScheduler) else None
        self._scheduler_step = getattr(self.scheduler, "last_epoch", 0)
        super().__init__(getattr(scheduler_or_optimizer, "optimizer", scheduler_or_optimizer), last_step, verbose)  # type: ignore[arg-type]

    def _scheduled(self, step: int) -> list[Rate]:
        """Most of PyTorch's schedules work from the latest rates, so they are stepped, on their own rates."""
        if self.scheduler is None:
            return self.base_lrs
        self._require(step >= self._scheduler_step, f"its schedule is past step {step}, and cannot go back.")
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*came before `optimizer.step")
            for self._scheduler_step in range(self._scheduler_step + 1, step + 1):  # noqa: B020
                LRScheduler._set_rates(self, self.scheduler.get_last_lr())
                self.scheduler.step()
        return self.scheduler.get_last_lr()

    def get_lr(self) -> list[Rate]:
        step, length = self.last_epoch, self.warmup_iters
        rates = self._scheduled(max(step, length) - length * self.warmup_prefix)
        if step >= length:
            return rates
        ends = self.base_lrs if self.ramp_to_base or self.warmup_prefix else rates
        done = step / length if self.warmup_method == "linear" else 0
        return [(1 - done) * self.warmup_factor * base + done * end for base, end in zip(self.base_lrs, ends)]

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"scheduler": self.scheduler and self.scheduler.state_dict()}

    def _parts(self) -> list[Any]:
        return [self.scheduler]

    def _load_parts(self, state_dict: Mapping[str, Any]) -> dict[str, Any]:
        if self.scheduler is not None:
            self.scheduler.load_state_dict(state_dict["scheduler"])
        return {"scheduler": self.scheduler}
