"""Gives functions and classes OneFlow's signatures."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any

import fluvial as flow
from fluvial.mock.registry import add

_RENAMED = {"last_step": "last_epoch"}
_HINTS = "contiguous_params", "bucket_size", "use_bucket", "fused"  # they change speed alone
_ONLY = {
    "data_format": ("channels_first",),
    "inplace": (False,),
    "decay_rate": (1,),
    "restart_limit": (0,),
    "interval_rescaling": (False,),
}


@functools.cache
def _parameters(target: Any) -> Any:
    return inspect.signature(target).parameters


def _translated(target: Any, given: dict[str, Any]) -> dict[str, Any]:
    """The arguments that `target` takes. Any other must be a hint, or ask for what it does anyway."""
    known, arguments = _parameters(target), {}
    for name, value in given.items():
        if (own := _RENAMED.get(name, name)) in known:
            arguments[own] = value
        elif name not in _HINTS and value not in _ONLY[name]:
            raise NotImplementedError(f"{target.__name__}: {name}={value!r} is not supported on fluvial. Leave it out.")
    return arguments


def adapt(module: str, target: Any, signature: Callable[..., dict[str, Any]]) -> None:
    """Add `target` to `module`, with the parameters of `signature`, which returns its arguments by name."""
    signature.__name__ = signature.__qualname__ = target.__name__  # for Python's own complaints
    if isinstance(target, type):
        adapted: Any = _subclass(target, signature)
    else:
        adapted = functools.wraps(signature)(lambda *a, **k: target(**_translated(target, signature(*a, **k))))
    adapted.__module__, adapted.__doc__ = module, target.__doc__
    add(module, adapted)


def _subclass(target: Any, signature: Callable[..., dict[str, Any]]) -> type:
    def __init__(self: Any, *args: Any, **kwargs: Any) -> None:
        if "verbose" in (given := signature(*args, **kwargs)):
            self.verbose = given.pop("verbose")
        target.__init__(self, **_translated(target, given))

    def _set_rates(self: Any, rates: Iterable[Any]) -> None:
        target._set_rates(self, rates)
        if self.verbose:
            print(f"{target.__name__}: the rates for step {self.last_epoch} are {self._last_lr}.")

    members: dict[str, Any] = {"__init__": __init__, "__signature__": inspect.signature(signature)}
    if issubclass(target, flow.optim.lr_scheduler.LRScheduler):
        members |= {"_set_rates": _set_rates, "last_step": property(lambda self: self.last_epoch)}
    return type(target.__name__, (target,), members)


def old(module: str, **functions: Callable[..., Any]) -> None:
    """Add ops of version 0.4. They accept the `name` that labelled them in a graph."""
    add(module, **{name: _labelled(function) for name, function in functions.items()})


def _labelled(function: Callable[..., Any]) -> Callable[..., Any]:
    return functools.wraps(function, updated=())(lambda *args, name=None, **kwargs: function(*args, **kwargs))


def same(module: str, home: Any, names: str) -> None:
    old(module, **{name: getattr(home, name) for name in names.split()})


@functools.cache
def stream(seed: int | None) -> flow.Generator | None:
    """An old op's seed started a stream, which went on from call to call."""
    return None if seed is None else flow.Generator().manual_seed(seed)


def seeded(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, seed=None, **kwargs: function(*args, **kwargs, generator=stream(seed))
