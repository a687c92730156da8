"""Schedules made of other schedules."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from typing import Any

from fluvial.optim.lr_scheduler.base import LRScheduler
from fluvial.optim.lr_scheduler.plateau import ReduceLROnPlateau
from fluvial.optim.optimizer import Optimizer


class _Combined(LRScheduler):
    def __init__(self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None) -> None:
        self._require(schedulers, "expected at least one scheduler, but got none.")
        for number, part in enumerate(schedulers):
            if not hasattr(part, "optimizer"):
                raise TypeError(f"{type(self).__name__}: expected schedulers, but got {type(part).__name__}.")
            optimizer = optimizer or part.optimizer
            self._require(part.optimizer is optimizer, f"scheduler {number} belongs to another optimizer.")
            self._require(not isinstance(part, ReduceLROnPlateau), "ReduceLROnPlateau needs a metric. Step it apart.")
        self._attach(schedulers[0].optimizer)
        self._schedulers, self._last_lr = list(schedulers), self._rates()

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"_schedulers": [part.state_dict() for part in self._schedulers]}

    def _parts(self) -> list[Any]:
        return self._schedulers

    def _load_parts(self, state_dict: Mapping[str, Any]) -> dict[str, Any]:
        saved, own = state_dict["_schedulers"], self._schedulers
        self._require(len(saved) == len(own), f"the state dict has {len(saved)} schedulers, not {len(own)}.")
        for part, state in zip(own, saved):
            part.load_state_dict(state)
        return {"_schedulers": own}


class ChainedScheduler(_Combined):
    """Steps all of `schedulers` at once, so that their factors multiply."""

    def step(self) -> None:  # type: ignore[override]
        for part in self._schedulers:
            part.step()
        self._last_lr = self._rates()

    def _initial_step(self) -> None:
        for part in self._schedulers:
            part._initial_step()
        self._last_lr = self._rates()

    def _update_lr(self, epoch: Any = None) -> None:
        _restart(self)


class SequentialLR(_Combined):
    """Follows each of `schedulers` in turn. The next one starts, from its beginning, at each of `milestones`.

    >>> from fluvial.optim.lr_scheduler import CosineAnnealingLR, LinearLR
    >>> optimizer = flow.optim.SGD([flow.ones(1)], lr=1.0)
    >>> phases = LinearLR(optimizer, 0.5, total_iters=2), CosineAnnealingLR(optimizer, T_max=2)
    >>> schedule = SequentialLR(optimizer, phases, milestones=[2])
    >>> for _ in range(4):
    ...     optimizer.step()
    ...     schedule.step()
    ...     print(schedule.get_last_lr(), end="")
    [0.75][1.0][0.5][0.0]
    """

    def __init__(
        self, optimizer: Optimizer, schedulers: Sequence[LRScheduler], milestones: Sequence[int], last_epoch: int = -1
    ) -> None:
        super().__init__(schedulers, optimizer)
        self._require(
            len(milestones) == len(schedulers) - 1,
            f"{len(schedulers)} schedulers need {len(schedulers) - 1} milestones, but got {list(milestones)}.",
        )
        self._milestones = list(milestones)
        _restart(self)
        for _ in range(last_epoch + 1):
            self.step()

    def step(self) -> None:  # type: ignore[override]
        self.last_epoch += 1
        if self.last_epoch in self._milestones:
            self._current._update_lr(0)
        else:
            self._current.step()
        self._last_lr = self._rates()

    @property
    def _current(self) -> LRScheduler:
        return self._schedulers[bisect_right(self._milestones, self.last_epoch)]

    def _initial_step(self) -> None:
        self.last_epoch = 0
        self._current._initial_step()
        self._last_lr = self._rates()

    def _update_lr(self, epoch: Any = None) -> None:
        _restart(self)


def _restart(schedule: _Combined) -> None:
    """Go to step 0. Each part has changed the rates since, if only in its constructor."""
    schedule._set_rates(schedule._rates("initial_lr"))
    pending: list[LRScheduler] = [schedule]
    for part in pending:
        if isinstance(part, _Combined):
            pending += part._schedulers
        else:
            part.last_epoch = -1
    schedule._initial_step()
