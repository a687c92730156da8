"""The switch for running ops in 16 bits. What each op then does is in `core/autocasting.py`."""

from __future__ import annotations

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterator
from typing import Any, Self, TypeVar, cast

from fluvial.backends.cuda import runtime
from fluvial.core.autocasting import converted
from fluvial.core.device import is_present
from fluvial.core.state import state
from fluvial.ir import dtypes
from fluvial.ir.dtypes import dtype as DType

F = TypeVar("F", bound=Callable[..., Any])
_DEFAULT_DTYPES = {"cpu": dtypes.bfloat16, **dict.fromkeys(("cuda", "mps", "xpu"), dtypes.float16)}


@contextlib.contextmanager
def autocast_everywhere(dtype: DType | None) -> Iterator[None]:
    """On the CPU, and on the GPU if this process has used one. Without a `dtype` it does nothing."""
    in_use = ("cpu",) if runtime.process.index is None else ("cpu", "cuda")  # looking for a GPU would import CuPy
    with contextlib.ExitStack() as stack:
        for kind in in_use if dtype else ():
            stack.enter_context(autocast(kind, dtype))
        yield


def is_autocast_available(device_type: str) -> bool:
    """Whether `autocast` knows that type of device.

    >>> is_autocast_available("cpu"), is_autocast_available("meta")
    (True, False)
    """
    return device_type in _DEFAULT_DTYPES


def _checked(device_type: str, caller: str) -> str:
    if not isinstance(device_type, str):
        raise ValueError(f"{caller}: expected a type of device, such as 'cpu', but got {device_type!r}.")
    if not is_autocast_available(device_type):
        raise RuntimeError(f"{caller}: expected one of {list(_DEFAULT_DTYPES)}, but got {device_type!r}.")
    return device_type


def is_autocast_enabled(device_type: str = "cuda") -> bool:
    """Whether this thread is inside `autocast` for that type of device.

    >>> with autocast("cpu"):
    ...     is_autocast_enabled("cpu")
    True
    """
    return _checked(device_type, "is_autocast_enabled") in dict(state.autocast)


def get_autocast_dtype(device_type: str) -> DType:
    """The 16-bit dtype that `autocast` is using, or would use.

    >>> get_autocast_dtype("cpu")
    fluvial.bfloat16
    """
    return (_DEFAULT_DTYPES | dict(state.autocast))[_checked(device_type, "get_autocast_dtype")]


class autocast:
    """Run products and convolutions in 16 bits, and losses in float32. It is a context manager, and a decorator.

    >>> with autocast("cpu"):
    ...     (flow.ones(1, 1) @ flow.ones(1, 1)).dtype
    fluvial.bfloat16
    """

    def __init__(
        self,
        device_type: str,
        dtype: DType | None = None,
        enabled: bool = True,
        cache_enabled: bool | None = None,  # it allows a cache of converted weights, and changes no result
    ) -> None:
        self.device, self.fast_dtype = _checked(device_type, "autocast"), dtype or get_autocast_dtype(device_type)
        if enabled and not (is_present(device_type) and self.fast_dtype in _DEFAULT_DTYPES.values()):
            warnings.warn(f"autocast is off, since it cannot use {self.fast_dtype} on {device_type}.", stacklevel=2)
            enabled = False
        self._enabled = enabled
        self._previous: list[tuple[tuple[str, DType], ...]] = []

    def _switch(self) -> tuple[tuple[str, DType], ...]:
        previous = state.autocast
        others = tuple(entry for entry in previous if entry[0] != self.device)
        state.autocast = (*others, (self.device, self.fast_dtype)) if self._enabled else others
        return previous

    def __enter__(self) -> Self:
        self._previous.append(self._switch())
        return self

    def __exit__(self, *exception: object) -> None:
        state.autocast = self._previous.pop()

    def __call__(self, function: F) -> F:
        @functools.wraps(function)
        def decorated(*args: Any, **kwargs: Any) -> Any:
            previous = self._switch()
            try:
                return function(*args, **kwargs)
            finally:
                state.autocast = previous

        return cast(F, decorated)


def custom_fwd(fwd: Any = None, *, device_type: str, cast_inputs: DType | None = None) -> Any:
    """For a `Function`'s `forward`. Under autocast, `cast_inputs` converts its arguments and turns autocast off."""
    _checked(device_type, "custom_fwd")
    if fwd is None:
        return functools.partial(custom_fwd, device_type=device_type, cast_inputs=cast_inputs)

    @functools.wraps(fwd)
    def forward(ctx: Any, *args: Any, **kwargs: Any) -> Any:
        is_on = is_autocast_enabled(device_type)
        if is_on and cast_inputs is not None:
            targets, is_on = {device_type: cast_inputs}, False
            args, kwargs = converted(args, targets), {key: converted(kwargs[key], targets) for key in kwargs}
        ctx._autocast = autocast(device_type, enabled=is_on)
        return ctx._autocast(fwd)(ctx, *args, **kwargs)

    return forward


def custom_bwd(bwd: Any = None, *, device_type: str) -> Any:
    """For a `Function`'s `backward`, which then runs under autocast if its `forward` did."""
    _checked(device_type, "custom_bwd")
    if bwd is None:
        return functools.partial(custom_bwd, device_type=device_type)

    @functools.wraps(bwd)
    def backward(ctx: Any, *grads: Any) -> Any:
        return ctx._autocast(bwd)(ctx, *grads)

    return backward
