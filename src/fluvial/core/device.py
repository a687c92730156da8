"""Devices."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

from fluvial.backends.cpu import CpuBackend, cpu
from fluvial.backends.cuda import runtime, switches
from fluvial.core.caches import forget_plans
from fluvial.core.errors import error
from fluvial.core.state import state

if TYPE_CHECKING:
    from fluvial.backends.cuda.backend import CudaBackend

Backend: TypeAlias = "CpuBackend | CudaBackend"
_TYPES = "cpu", "meta", "cuda"
switches.on_change.append(forget_plans)


class device:
    """Where a tensor's data lives. Tensors on `meta` have shapes and dtypes, but no data.

    In a `with` block, it is the default device.

    >>> with device("meta"):
    ...     flow.ones(2).device
    device(type='meta')
    """

    __slots__ = ("index", "type")

    def __init__(self, type: str | int | device, index: int | None = None) -> None:
        if isinstance(type, int):
            type = f"cuda:{type}"
        if not isinstance(type, str | device):
            raise error(TypeError, f"a device is a string such as 'cpu', but got {type!r}.")
        name, colon, number = str(type).partition(":")
        if name not in _TYPES or (colon and (not number.isdecimal() or index is not None)) or (index or 0) < 0:
            raise error(RuntimeError, f"a device is one of {_TYPES} with at most one index, not {type!r}, {index}.")
        self.type: str = name
        self.index: int | None = int(number) if colon else index

    def __enter__(self) -> device:
        outer = state.default_device
        set_default_device(self)
        state.outer_devices += (outer,)
        return self

    def __exit__(self, *exception: object) -> None:
        state.default_device, state.outer_devices = state.outer_devices[-1], state.outer_devices[:-1]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, device) and (self.type, self.index) == (other.type, other.index)

    def __hash__(self) -> int:
        return hash((self.type, self.index))

    def __reduce__(self) -> tuple[Any, ...]:
        return device, (self.type, self.index)

    def __str__(self) -> str:
        return self.type if self.index is None else f"{self.type}:{self.index}"

    def __repr__(self) -> str:
        return f"device(type={self.type!r}{'' if self.index is None else f', index={self.index}'})"


CPU, META = device("cpu"), device("meta")


def get_default_device() -> device:
    """Where this thread makes tensors that name no device.

    >>> get_default_device()
    device(type='cpu')
    """
    return usable(None)


def set_default_device(device: str | int | device | None) -> None:
    """Choose where this thread makes tensors that name no device. None is the CPU."""
    state.default_device = None if device is None or usable(device) is CPU else usable(device)


def usable(requested: str | int | device | None) -> device:
    """The one object that tensors on that device carry."""
    if requested is None:
        return state.default_device if type(state.default_device) is device else CPU
    if requested is CPU:
        return CPU
    named = device(requested)
    if named.type != "cuda":
        return CPU if named.type == "cpu" else META
    return _gpu(claim_gpu(named))


def is_present(device_type: str) -> bool:
    return device_type == "cpu" or (device_type == "cuda" and runtime.device_count() > 0)


def gpu_index(requested: str | int | device | None, pick: Callable[[int | None], int] = runtime.checked_index) -> int:
    """The number of a GPU that exists. None is the current one."""
    named = requested if isinstance(requested, device) else device("cuda" if requested is None else requested)
    if named.type != "cuda":
        raise error(ValueError, f"expected a CUDA device, but got {named}.")
    try:
        return pick(named.index)
    except RuntimeError as fault:
        raise error(RuntimeError, str(fault)) from None


def claim_gpu(requested: str | int | device | None) -> int:
    """`gpu_index`, which also makes that GPU the process's."""
    return gpu_index(requested, runtime.choose)


@functools.cache
def _gpu(index: int) -> device:
    return device("cuda", index)


def backend_of(where: device) -> Backend:
    if where.type != "cuda":
        return cpu
    from fluvial.backends.cuda.backend import cuda  # only its users pay for the import

    return cuda
