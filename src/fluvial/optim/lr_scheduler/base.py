"""What all schedulers share. Their attributes are their state dicts, and so have PyTorch's names."""

from __future__ import annotations

import copy
import math
import types
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeAlias

from fluvial.core.state import forbid_replay
from fluvial.core.tensor import Tensor
from fluvial.nn.modules.rollback import undone_on_failure
from fluvial.optim.optimizer import Group, Optimizer

Rate: TypeAlias = Any  # a float, or a tensor of one element

# How far a value has moved, from 0 to 1, for each fraction of the time that it has.
EASINGS = {"cos": lambda time: (1 - math.cos(math.pi * time)) / 2, "linear": lambda time: time}


def unshared(rate: Rate) -> Rate:
    return rate.clone() if isinstance(rate, Tensor) else rate


def state_of(function: Any) -> dict[str, Any] | None:
    """What a checkpoint keeps of a user's function: the attributes of a callable object, and no code."""
    return None if isinstance(function, types.FunctionType) else copy.copy(getattr(function, "__dict__", None))


class LRScheduler:
    """Sets the learning rate of each parameter group. A subclass defines `get_lr`, from `last_epoch` and `base_lrs`.

    Call `step` after the optimizer's. To resume, load a state dict, or pass the last step's number as `last_epoch`.

    >>> class Harmonic(LRScheduler):
    ...     def get_lr(self):
    ...         return [rate / (self.last_epoch + 1) for rate in self.base_lrs]
    >>> optimizer = flow.optim.SGD([flow.ones(1)], lr=1.0)
    >>> schedule = Harmonic(optimizer)
    >>> optimizer.step()
    >>> schedule.step()
    >>> schedule.get_last_lr()
    [0.5]
    """

    _is_initial = False  # in the constructor's step, when a resumed optimizer already has the right rates

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        self._attach(optimizer)
        for number, group in enumerate(optimizer.param_groups):
            if last_epoch == -1:
                group.setdefault("initial_lr", unshared(group["lr"]))
            elif "initial_lr" not in group:
                raise KeyError(
                    f"{type(self).__name__}: last_epoch is {last_epoch}, but parameter group {number} has no"
                    " 'initial_lr'. To resume, load the optimizer's state dict first."
                )
        self.base_lrs, self.last_epoch = self._rates("initial_lr"), last_epoch
        self._initial_step()

    def get_lr(self) -> list[Rate]:
        """Work out each group's rate for the step `last_epoch`. To read the rates in use, call `get_last_lr`."""
        raise NotImplementedError(f"{type(self).__name__} has no `get_lr` method. Define one.")

    def get_last_lr(self) -> list[Rate]:
        """The rates that the last step set."""
        return self._last_lr

    def step(self, epoch: Any = None) -> None:
        """Move on by one step, or jump to the step `epoch`."""
        if self._step_count == 1 and not self.optimizer._has_stepped:
            warnings.warn(
                f"{type(self).__name__}: `lr_scheduler.step()` came before `optimizer.step()`, so the schedule's first"
                " rate is never used. Step the optimizer first.",
                stacklevel=2,
            )
        self._step_count += 1
        self._update_lr(epoch)

    def state_dict(self) -> dict[str, Any]:
        """Every attribute but the optimizer."""
        return {name: value for name, value in vars(self).items() if name != "optimizer"}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Resume from `state_dict`. The current rates are the optimizer's state: load that after making this."""
        with undone_on_failure(self._holders()):
            vars(self).update({**state_dict, **self._load_parts(state_dict)})

    def _parts(self) -> list[Any]:
        """The schedulers and functions whose state is inside this one's."""
        return []

    def _load_parts(self, state_dict: Mapping[str, Any]) -> dict[str, Any]:
        """Give them their state. Returns the attributes that hold them, which the state dict must not replace."""
        return {}

    def _holders(self) -> Iterator[Any]:
        yield self
        for part in self._parts():
            yield from part._holders() if isinstance(part, LRScheduler) else [part] * hasattr(part, "__dict__")

    def _initial_step(self) -> None:
        self._step_count, self._is_initial = 0, True
        try:
            self.step()
        finally:
            self._is_initial = False

    def _update_lr(self, epoch: Any = None) -> None:
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self._set_rates(self.get_lr() if epoch is None else self._get_closed_form_lr())

    def _get_closed_form_lr(self) -> list[Rate]:
        """The rates from `base_lrs` and `last_epoch` alone, for a jump."""
        return self.get_lr()

    def _attach(self, optimizer: Optimizer) -> None:
        if not isinstance(optimizer, Optimizer):
            raise TypeError(f"{type(self).__name__}: expected an optimizer, but got {type(optimizer).__name__}.")
        self.optimizer = optimizer

    @property
    def _groups(self) -> list[Group]:
        return self.optimizer.param_groups

    def _rates(self, option: str = "lr") -> list[Rate]:
        return [unshared(group[option]) for group in self._groups]

    def _set_rates(self, rates: Iterable[Rate]) -> None:
        forbid_replay()
        rates = list(rates)
        self._require(
            len(rates) == len(self._groups),
            f"it has {len(rates)} rates for {len(self._groups)} parameter groups. Add groups before making it.",
        )
        for group, rate in zip(self._groups, rates):
            if isinstance(group["lr"], Tensor):  # whoever shares the tensor sees the new rate
                group["lr"].detach().fill_(float(rate))
            else:
                group["lr"] = rate
        self._last_lr = self._rates()

    def _per_group(self, name: str, value: Any) -> list[Any]:
        values = value if isinstance(value, list | tuple) else [value] * len(self._groups)
        self._require(
            len(values) == len(self._groups),
            f"{name} has {len(values)} values, but the optimizer has {len(self._groups)} parameter groups.",
        )
        return [unshared(value) for value in values]

    def _require(self, holds: Any, complaint: str) -> None:
        if not holds:
            raise ValueError(f"{type(self).__name__}: {complaint}")

    def _require_count(self, name: str, value: Any, least: int = 1) -> None:
        holds = isinstance(value, int) and value >= least
        self._require(holds, f"{name} must be an integer, {least} or more, but got {value!r}.")

    def _require_choice(self, name: str, value: str, choices: Iterable[str]) -> None:
        self._require(value in choices, f"{name} must be one of {list(choices)}, but got {value!r}.")
