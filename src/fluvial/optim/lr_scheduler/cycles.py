"""Schedules whose rates rise as well as fall."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

from fluvial.optim.lr_scheduler.base import EASINGS, LRScheduler, Rate, state_of
from fluvial.optim.optimizer import Group, Optimizer

PerGroup: TypeAlias = float | Sequence[float]


class CosineAnnealingWarmRestarts(LRScheduler):
    """Lowers the rates to `eta_min` along half a cosine of `T_0` steps, and starts again, `T_mult` times as slowly.

    `step` also takes a fractional epoch, so that the rates can change after each batch.
    """

    def __init__(
        self, optimizer: Optimizer, T_0: int, T_mult: int = 1, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        self._require_count("T_0", T_0)
        self._require_count("T_mult", T_mult)
        self._require(isinstance(eta_min, int | float), f"eta_min must be a number, but got {eta_min!r}.")
        self.T_0, self.T_mult, self.eta_min = T_0, T_mult, eta_min
        self._go_to(max(last_epoch, 0))
        super().__init__(optimizer, last_epoch)

    def _go_to(self, epoch: float) -> None:
        """Set `T_i`, the length of this epoch's cosine, and `T_cur`, how much of it has passed."""
        self.T_i, self.T_cur = self.T_0, epoch % self.T_0 if self.T_mult == 1 else epoch
        while self.T_cur >= self.T_i:
            self.T_i, self.T_cur = self.T_i * self.T_mult, self.T_cur - self.T_i

    def _update_lr(self, epoch: Any = None) -> None:
        if epoch is None and self.last_epoch >= 0:
            self.last_epoch, self.T_cur = self.last_epoch + 1, self.T_cur + 1
            if self.T_cur >= self.T_i:
                self.T_i, self.T_cur = self.T_i * self.T_mult, self.T_cur - self.T_i
        else:
            epoch = epoch or 0
            self._require(0 <= epoch < math.inf, f"epoch must be 0 or more, but got {epoch}.")
            self._go_to(epoch)
            self.last_epoch = math.floor(epoch)
        self._set_rates(self.get_lr())

    def get_lr(self) -> list[Rate]:
        height = 1 - EASINGS["cos"](self.T_cur / self.T_i)
        return [self.eta_min + (base - self.eta_min) * height for base in self.base_lrs]


class _WithMomentum(LRScheduler):
    """Can move the momentum, or Adam's first beta, against the rate."""

    def _start_momentum(self, base: PerGroup, peak: PerGroup, last_epoch: int) -> tuple[list[float], list[float]]:
        self.use_beta1 = "betas" in self.optimizer.defaults
        self._require(
            self.use_beta1 or "momentum" in self.optimizer.defaults,
            f"{type(self.optimizer).__name__} has no momentum to cycle. Pass cycle_momentum=False.",
        )
        bases, peaks = self._per_group("base_momentum", base), self._per_group("max_momentum", peak)
        if last_epoch == -1:
            for group, low, high in zip(self._groups, bases, peaks):
                group.update(max_momentum=high, base_momentum=low)
        return bases, peaks

    def _set_momentum(self, group: Group, momentum: float) -> None:
        group.update({"betas": (momentum, *group["betas"][1:])} if self.use_beta1 else {"momentum": momentum})


class CyclicLR(_WithMomentum):
    """Moves the rates from `base_lr` up to `max_lr` and back, again and again, in straight lines.

    The height halves with each cycle in the mode "triangular2", and shrinks by `gamma` with each step in "exp_range".
    Or `scale_fn` gives it, from the number of the cycle or, if `scale_mode` is "iterations", of the step.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        base_lr: PerGroup,
        max_lr: PerGroup,
        step_size_up: int = 2000,
        step_size_down: int | None = None,
        mode: str = "triangular",
        gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: str = "cycle",
        cycle_momentum: bool = True,
        base_momentum: PerGroup = 0.8,
        max_momentum: PerGroup = 0.9,
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        if scale_fn is None:
            self._require_choice("mode", mode, ("triangular", "triangular2", "exp_range"))
            scale_mode = "iterations" if mode == "exp_range" else "cycle"
        self._require(step_size_up > 0, f"step_size_up must be positive, but got {step_size_up}.")
        self.total_size = float(step_size_up + (step_size_up if step_size_down is None else step_size_down))
        self.step_ratio = step_size_up / self.total_size
        self.mode, self.gamma, self.scale_mode, self._scale_fn_custom = mode, gamma, scale_mode, scale_fn
        bases, self.max_lrs = self._per_group("base_lr", base_lr), self._per_group("max_lr", max_lr)
        self.cycle_momentum = cycle_momentum
        if cycle_momentum:
            self.base_momentums, self.max_momentums = self._start_momentum(base_momentum, max_momentum, last_epoch)
        if last_epoch == -1:
            self._set_rates(bases)
        super().__init__(optimizer, last_epoch)
        self.base_lrs = bases

    def scale_fn(self, x: float) -> float:
        """The share of the full amplitude at `x`, which counts cycles or steps, as `scale_mode` says."""
        if self._scale_fn_custom is not None:
            return self._scale_fn_custom(x)
        return self.gamma**x if self.mode == "exp_range" else 0.5 ** (x - 1) if self.mode == "triangular2" else 1.0

    def get_lr(self) -> list[Rate]:
        cycles, time = divmod(self.last_epoch / self.total_size, 1)
        height = time / self.step_ratio if time <= self.step_ratio else (1 - time) / (1 - self.step_ratio)
        height *= self.scale_fn(int(cycles) + 1 if self.scale_mode == "cycle" else self.last_epoch)
        if self.cycle_momentum:
            for group, low, high in zip(self._groups, self.base_momentums, self.max_momentums):
                self._set_momentum(group, high - (high - low) * height)
        return [low + (high - low) * height for low, high in zip(self.base_lrs, self.max_lrs)]

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"_scale_fn_custom": state_of(self._scale_fn_custom)}

    def _parts(self) -> list[Any]:
        return [self._scale_fn_custom]

    def _load_parts(self, state_dict: Mapping[str, Any]) -> dict[str, Any]:
        if saved := state_dict["_scale_fn_custom"]:
            vars(self._scale_fn_custom).update(saved)
        return {"_scale_fn_custom": self._scale_fn_custom}


class OneCycleLR(_WithMomentum):
    """Raises the rates from `max_lr / div_factor` to `max_lr`, then lowers them to `final_div_factor` below the start.

    Step it after each batch. The rise takes `pct_start` of the steps. With `three_phase`, so does a fall to the start.

    >>> optimizer = flow.optim.SGD([flow.ones(1)])
    >>> schedule = OneCycleLR(optimizer, max_lr=1.0, total_steps=10)
    >>> for _ in range(4):
    ...     print(round(schedule.get_last_lr()[0], 2), end=";")
    ...     optimizer.step()
    ...     schedule.step()
    0.04;0.52;1.0;0.95;
    """

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: PerGroup,
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: PerGroup = 0.85,
        max_momentum: PerGroup = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        self._attach(optimizer)
        if total_steps is None:
            if epochs is None or steps_per_epoch is None:
                raise ValueError("OneCycleLR: give either total_steps, or both epochs and steps_per_epoch.")
            self._require_count("epochs", epochs)
            self._require_count("steps_per_epoch", steps_per_epoch)
            total_steps = epochs * steps_per_epoch
        self._require_count("total_steps", total_steps)
        self._require(0 <= pct_start <= 1, f"pct_start must be in [0, 1], but got {pct_start}.")
        self._require_choice("anneal_strategy", anneal_strategy, EASINGS)
        self.total_steps, self._anneal_func_type, self.cycle_momentum = total_steps, anneal_strategy, cycle_momentum

        # At each corner of the schedule: its step, and the options of a group that hold its rate and momentum.
        rise = pct_start * total_steps - 1
        corners = [(0.0, "initial_lr", "max_momentum"), (rise, "max_lr", "base_momentum")]
        corners += [(2 * rise, "initial_lr", "max_momentum")] if three_phase else []
        corners += [(total_steps - 1, "min_lr", "max_momentum")]
        self._schedule_phases: list[dict[str, Any]] = [
            {"end_step": b[0], "start_lr": a[1], "end_lr": b[1], "start_momentum": a[2], "end_momentum": b[2]}
            for a, b in itertools.pairwise(corners)
        ]
        peaks = self._per_group("max_lr", max_lr)
        if cycle_momentum:
            self._start_momentum(base_momentum, max_momentum, last_epoch)
        if last_epoch == -1:
            for group, peak in zip(self._groups, peaks):
                group.update(initial_lr=peak / div_factor, max_lr=peak, min_lr=peak / div_factor / final_div_factor)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[Rate]:
        step, start = self.last_epoch, 0.0
        self._require(step <= self.total_steps, f"this is step {step}, but total_steps is {self.total_steps}.")
        for phase in self._schedule_phases:
            if step <= phase["end_step"] or phase is self._schedule_phases[-1]:
                break
            start = phase["end_step"]
        length = phase["end_step"] - start
        moved = EASINGS[self._anneal_func_type]((step - start) / length if length else 1)

        def between(group: Group, what: str) -> Rate:
            return (1 - moved) * group[phase[f"start_{what}"]] + moved * group[phase[f"end_{what}"]]

        if self.cycle_momentum:
            for group in self._groups:
                self._set_momentum(group, between(group, "momentum"))
        return [between(group, "lr") for group in self._groups]
