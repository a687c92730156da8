"""Optimizers that are a formula: each parameter is updated in one fused pass, which a static plan can replay.

A replay runs none of `step`'s Python. So the options that are numbers arrive as a run-time input, counts are tensors,
and whatever selects a formula is a condition of the plan.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fluvial.autograd.modes import enable_grad, in_grad_mode
from fluvial.autograd.static import fused
from fluvial.core.host import depends_on, run_time_input
from fluvial.core.promotion import get_default_dtype
from fluvial.core.state import forbid_replay
from fluvial.core.state import state as modes
from fluvial.core.tensor import Tensor
from fluvial.ir import dtypes
from fluvial.ops import as_tensor, stack, tensor, view_as_real, zeros_like
from fluvial.ops.arguments import widened
from fluvial.optim.optimizer import Group, Optimizer, like_gradient

State: TypeAlias = SimpleNamespace  # one parameter's state. A rule assigns the new values
Options: TypeAlias = SimpleNamespace  # a group's options, with 0-d tensors for numbers, and the parameter's `dtype`
Rule: TypeAlias = Callable[[Tensor, Tensor, State, Options], Tensor]

_ABSENT_AT_ZERO = "weight_decay", "momentum", "dampening"  # a rule sees None, and leaves the term out


class _Formula(NamedTuple):
    """All that decides which ops an update runs."""

    rule: Rule
    switches: tuple[tuple[str, Any], ...]
    numbers: tuple[tuple[str, bool | tuple[bool, ...]], ...]  # whether each option, or each part of it, is present
    is_differentiable: bool


class ReplayableOptimizer(Optimizer, is_replayable=True):
    """A subclass names its options and its state, and gives its `_rule`."""

    _numbers: tuple[str, ...]  # options that may change between steps without changing the formula
    _switches: tuple[str, ...] = ("maximize",)  # options that select the formula
    _signed: tuple[str, ...] = ()  # numbers that may be negative
    _scalars: tuple[str, ...] = ("step",)  # the state that is one number
    _moments: tuple[str, ...]  # the state that has its parameter's shape

    @staticmethod
    def _rule(value: Tensor, slope: Tensor, state: State, options: Options) -> Tensor:
        """The parameter's new value. `slope` is the gradient, negated to maximize, and `state.step` counts this step.

        All the tensors are real, and at least as wide as float32.
        """
        raise NotImplementedError

    def _state_names(self, param: Tensor, group: Group) -> tuple[str, ...]:
        return self._scalars + self._moments

    def _initial(self, name: str, param: Tensor, group: Group) -> Tensor:
        return scalar(0) if name in self._scalars else zeros_like(param)

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update the parameters. `closure` computes the loss and its gradients first, and its result is returned."""
        loss = None if closure is None else enable_grad()(closure)()
        for group in self.param_groups:
            formula = self._formula(group)
            in_grad_mode(formula.is_differentiable, self._step_group, group, formula)
        depends_on(self._structure)
        return loss

    def _step_group(self, group: Group, formula: _Formula) -> None:
        if formula.is_differentiable:
            forbid_replay()
            numbers = stack([as_tensor(x, dtypes.float64, "cpu").reshape(()) for x in self._present_numbers(group)])
        else:
            numbers = run_time_input(functools.partial(self._read_numbers, group))
        updates: dict[tuple[str, ...], Callable[..., None]] = {}
        for param in group["params"]:
            if (grad := param.grad) is not None:
                names = self._state_names(param, group)
                update = updates.get(names) or updates.setdefault(names, _update_for(formula, names))
                update(param, grad, numbers, *self._state_of(param, group, names))

    def _state_of(self, param: Tensor, group: Group, names: tuple[str, ...]) -> list[Tensor]:
        entry = self.state[param] if names else {}
        for name in names:
            if entry.get(name) is None:  # state outlives any recording, and is made only once
                entry[name] = _unrecorded(lambda name: like_gradient(self._initial(name, param, group), param), name)
        return [entry[name] for name in names]

    def _formula(self, group: Group) -> _Formula:
        switches = tuple((name, _frozen(group.get(name))) for name in self._switches)
        numbers = tuple((name, _presence(name, group[name])) for name in self._numbers)
        return _Formula(self._rule, switches, numbers, bool(group.get("differentiable")))

    def _present_numbers(self, group: Group) -> Iterator[Any]:
        for name in self._numbers:
            value = group[name]
            yield from (x for x in (value if isinstance(value, tuple | list) else [value]) if is_present(name, x))

    def _read_numbers(self, group: Group) -> np.ndarray:
        if modes.recorder is not None and modes.recorder.is_static:
            return _unrecorded(self._read_numbers, group)  # the rate may be a tensor, which each replay reads again
        return np.array([float(number) for number in self._present_numbers(group)])

    def _structure(self) -> list[Any]:
        """The formulas, and the very objects that a plan reads and writes."""
        groups = [(id(group), self._formula(group), *map(id, group["params"])) for group in self.param_groups]
        return groups + [id(value) for entry in self.state.values() for value in entry.values()]

    def _check_options(self, group: Group) -> None:
        single = [name for name in self._numbers if name == "lr" or not isinstance(self.defaults[name], tuple | list)]
        self._require_not_negative(group, *(name for name in single if name not in self._signed))
        if "betas" in self._numbers:
            betas = group["betas"]
            holds = len(betas) == 2 and all(0 <= beta < 1 for beta in betas)
            self._require(holds, f"betas must be two numbers in [0, 1), but got {betas}.")

    def _restored(self, param: Tensor, saved: dict[str, Any]) -> dict[str, Any]:
        for name in self._moments:
            if saved.get(name) is not None and saved[name].shape != param.shape:
                raise ValueError(
                    f"load_state_dict: a saved {name} is {list(saved[name].shape)}, but its parameter is"
                    f" {list(param.shape)}. Give the optimizer the same parameters, in the same order."
                )
        return super()._restored(param, saved) | {name: scalar(saved[name]) for name in self._scalars if name in saved}


def scalar(value: float | Tensor) -> Tensor:
    """State that is one number. It is never narrower than float32, whatever its parameter is."""
    return tensor(float(value), dtype=dtypes.widened(get_default_dtype()), device="cpu")


def filled(param: Tensor, value: float | Tensor) -> Tensor:
    """State with `value` in every element, and in both parts of a complex one."""
    return zeros_like(param).fill_(float(value) * (1 + 1j if param.dtype.is_complex else 1))


def blend(mean: Tensor, new: Tensor, kept: Tensor | float) -> Tensor:
    """The next value of a moving average."""
    return kept * mean + (1 - kept) * new


def decayed(value: Tensor, slope: Tensor, options: Options, *, decoupled: bool = False) -> tuple[Tensor, Tensor]:
    """The value and slope after weight decay, which adds to the slope or, if decoupled, shrinks the value."""
    if options.weight_decay is None:
        return value, slope
    if decoupled:
        return value * (1 - options.lr * options.weight_decay), slope
    return value, slope + options.weight_decay * value


def is_present(name: str, value: Any) -> bool:
    return value is not None and (name not in _ABSENT_AT_ZERO or isinstance(value, Tensor) or value != 0)


def _presence(name: str, value: Any) -> bool | tuple[bool, ...]:
    return tuple(x is not None for x in value) if isinstance(value, tuple | list) else is_present(name, value)


def _frozen(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value


@functools.lru_cache(maxsize=256)
def _update_for(formula: _Formula, names: tuple[str, ...]) -> Callable[..., None]:
    """A function that applies `formula` to one parameter, and to its state of those `names`."""

    def read(x: Tensor) -> Tensor:
        # The tape must keep the values that the update overwrites.
        return widened(as_real(x.clone() if formula.is_differentiable else x))

    def optimizer_step(param: Tensor, grad: Tensor, numbers: Tensor, *stored: Tensor) -> None:
        options, state = _options(formula, numbers, param.dtype), State(**dict(zip(names, map(read, stored))))
        if "step" in names:
            state.step = state.step.double() + 1
        value, slope = read(like_gradient(param, param)), read(like_gradient(grad, param))
        value = formula.rule(value, -slope if options.maximize else slope, state, options)
        for name, x in zip(names, stored):
            as_real(x).copy_(getattr(state, name).detach() if name == "step" else getattr(state, name))
        as_real(param).copy_(value)

    return optimizer_step if formula.is_differentiable else fused(optimizer_step)


def _options(formula: _Formula, numbers: Tensor, dtype: dtypes.dtype) -> Options:
    remaining = iter(numbers.unbind())
    options: Group = {"dtype": dtype, "maximize": False, **dict(formula.switches)}
    for name, presence in formula.numbers:
        if isinstance(presence, tuple):
            options[name] = tuple(next(remaining) if is_given else None for is_given in presence)
        else:
            options[name] = next(remaining) if presence else None
    return Options(**options)


def as_real(x: Tensor) -> Tensor:
    """The real and imaginary parts of a complex number adapt separately."""
    return view_as_real(x) if x.dtype.is_complex else x


def _unrecorded(function: Callable[..., Any], *args: Any) -> Any:
    recorder, modes.recorder = modes.recorder, None
    try:
        return in_grad_mode(False, function, *args)
    finally:
        modes.recorder = recorder
