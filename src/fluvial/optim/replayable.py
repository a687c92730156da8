"""Optimizers that update each parameter in one fused pass, and that a static plan can replay.

A replay runs none of `step`'s Python. So the options that are numbers arrive as a run-time input, counts are tensors,
and whatever selects a formula is a condition of the plan.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from fluvial.autograd.modes import enable_grad, no_grad
from fluvial.core.host import depends_on, run_time_input
from fluvial.core.state import state as modes
from fluvial.core.tensor import Tensor
from fluvial.ir import dtypes
from fluvial.ops import tensor, zeros_like
from fluvial.optim.optimizer import Group, Optimizer


class ReplayableOptimizer(Optimizer, is_replayable=True):
    _moments: tuple[str, ...]  # the state that has its parameter's shape

    def _numbers(self, group: Group) -> Sequence[float]:
        """The options that may change between steps without changing the formula."""
        raise NotImplementedError

    def _formula(self, group: Group) -> tuple[bool, ...]:
        raise NotImplementedError

    def _update(self, param: Tensor, grad: Tensor, group: Group, numbers: Tensor, formula: tuple[bool, ...]) -> None:
        raise NotImplementedError

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update the parameters. `closure` computes the loss and its gradients first, and its result is returned."""
        loss = None if closure is None else enable_grad()(closure)()
        with no_grad():
            for group in self.param_groups:
                numbers, formula = run_time_input(functools.partial(self._read_numbers, group)), self._formula(group)
                for param in group["params"]:
                    grad = param.grad
                    if grad is not None:
                        self._update(param, grad, group, numbers, formula)
        depends_on(self._structure)
        return loss

    def _read_numbers(self, group: Group) -> np.ndarray:
        if modes.recorder is not None and modes.recorder.is_static:
            with _unrecorded():  # the rate may be a tensor, which each replay reads again
                return self._read_numbers(group)
        return np.array([float(number) for number in self._numbers(group)])

    def _structure(self) -> list[Any]:
        """The formulas, and the very objects that a plan reads and writes."""
        groups = [(id(group), self._formula(group), *map(id, group["params"])) for group in self.param_groups]
        return groups + [id(value) for entry in self.state.values() for value in entry.values()]

    def _start_state(self, param: Tensor, moments: Sequence[str], *, counts_steps: bool) -> None:
        """Add the state that is missing. It outlives any recording, and a replay must not make it again."""
        entry = self.state[param]
        with _unrecorded():
            if counts_steps and "step" not in entry:
                entry["step"] = tensor(0.0, dtype=dtypes.float32)
            entry.update({name: zeros_like(param) for name in moments if entry.get(name) is None})

    def _check_options(self, group: Group) -> None:
        for option in "lr", "eps", "momentum", "weight_decay":
            value = group.get(option, 0)
            if (isinstance(value, Tensor) and value.numel() != 1) or not value >= 0:
                raise ValueError(f"{type(self).__name__}: {option} must be a number, 0 or more, but got {value}.")
        if group["differentiable"]:
            raise NotImplementedError(f"{type(self).__name__}: differentiable=True is not supported.")

    def _restored(self, param: Tensor, saved: dict[str, Any]) -> dict[str, Any]:
        for name in self._moments:
            if saved.get(name) is not None and saved[name].shape != param.shape:
                raise ValueError(
                    f"load_state_dict: a saved {name} is {list(saved[name].shape)}, but its parameter is"
                    f" {list(param.shape)}. Give the optimizer the same parameters, in the same order."
                )
        entry = super()._restored(param, saved)
        return entry | {"step": tensor(float(entry["step"]), dtype=dtypes.float32)} if "step" in entry else entry


@contextlib.contextmanager
def _unrecorded() -> Iterator[None]:
    recorder, modes.recorder = modes.recorder, None
    try:
        yield
    finally:
        modes.recorder = recorder
