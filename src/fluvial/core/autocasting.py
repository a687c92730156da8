"""What an op does to its arguments' dtypes under `autocast`. Ops that say nothing are left alone."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from fluvial.core.arguments import explain, wrapping
from fluvial.core.state import state
from fluvial.core.tensor import Tensor
from fluvial.ir import dtypes
from fluvial.ir.dtypes import dtype as DType

F = TypeVar("F", bound=Callable[..., Any])


def converted(value: Any, targets: dict[str, DType]) -> Any:
    """`value`, with its floating tensors in the dtype that `targets` has for their device. Float64 is left alone."""
    if type(value) in (tuple, list):
        return type(value)(converted(item, targets) for item in value)
    if isinstance(value, Tensor) and value.dtype.is_floating_point and value.dtype is not dtypes.float64:
        return value.to(targets.get(value.device.type, value.dtype))
    return value


def call_converted(
    function: Callable[..., Any], dtype: DType | None, args: Any, kwargs: dict[str, Any], exempt: str = ""
) -> Any:
    """Call `function` with arguments in `dtype`, or else in autocast's. The ops inside it then cast nothing."""
    active = state.autocast
    targets = {device: dtype or low for device, low in active if device != exempt}
    state.autocast = ()
    try:
        if not targets:
            return function(*args, **kwargs)
        return function(*converted(args, targets), **{key: converted(kwargs[key], targets) for key in kwargs})
    finally:
        state.autocast = active


def _casting(function: F, dtype: DType | None, exempt: str = "") -> F:
    def casting(*args: Any, **kwargs: Any) -> Any:
        try:
            if not state.autocast:
                return function(*args, **kwargs)
            return call_converted(function, dtype, args, kwargs, exempt)
        except Exception as fault:
            explain(fault, function, args, kwargs)
            raise

    return cast(F, wrapping(casting, function))


def autocast_off(function: F) -> F:
    """For an op that PyTorch leaves alone, though it is made of ops that convert."""

    def uncast(*args: Any, **kwargs: Any) -> Any:
        active, state.autocast = state.autocast, ()
        try:
            return function(*args, **kwargs)
        finally:
            state.autocast = active

    return cast(F, functools.wraps(function)(uncast))


def autocast_low(function: F) -> F:
    """For products and convolutions, which are safe in 16 bits."""
    return _casting(function, None)


def autocast_float32(function: F) -> F:
    """For losses, factorizations and other ops that need range or precision."""
    return _casting(function, dtypes.float32)


def autocast_float32_on_gpu(function: F) -> F:
    """For sums and normalizations, which PyTorch leaves alone on the CPU."""
    return _casting(function, dtypes.float32, exempt="cpu")
