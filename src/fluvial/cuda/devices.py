"""Which GPUs there are, and which of them this process uses."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

from fluvial.backends.cuda import failures, runtime
from fluvial.core.device import claim_gpu, gpu_index
from fluvial.core.device import device as Device
from fluvial.distributed.explicit.effects import run_pending

__all__ = [
    "current_device", "device", "device_count", "get_device_capability", "get_device_name", "get_device_properties",
    "init", "is_available", "is_bf16_supported", "is_initialized", "set_device", "synchronize",
]  # fmt: skip

Named: TypeAlias = int | str | Device | None


class DeviceProperties(NamedTuple):
    name: str
    major: int
    minor: int
    total_memory: int
    multi_processor_count: int


def is_available() -> bool:
    """Whether tensors can live on a GPU: CuPy is installed, and it finds one.

    >>> is_available() == (device_count() > 0)
    True
    """
    return runtime.device_count() > 0


def device_count() -> int:
    """The number of GPUs that can be used."""
    return runtime.device_count()


def is_initialized() -> bool:
    """Whether a GPU has been used."""
    return runtime.process.index is not None


def init() -> None:
    """Start using the current GPU."""
    claim_gpu(None)


def current_device() -> int:
    """The number of the GPU that "cuda" stands for."""
    return gpu_index(None)


def set_device(device: Named) -> None:
    """Choose this process's GPU. Once it has used one, it cannot change to another."""
    if isinstance(device, int) and device < 0:  # as in PyTorch
        return
    runtime.process.chosen = gpu_index(device)
    if is_initialized():
        claim_gpu(device)


@contextlib.contextmanager
def device(device: Named) -> Iterator[None]:
    """`set_device`, for a `with` block."""
    outer = runtime.process.chosen
    set_device(-1 if device is None else device)
    try:
        yield
    finally:
        runtime.process.chosen = outer


def synchronize(device: Named = None) -> None:
    """Wait for all that has been queued on the GPU, and raise any fault that its kernels have found in the data."""
    claim_gpu(device)
    run_pending()
    runtime.current_stream()
    runtime.cupy().cuda.runtime.deviceSynchronize()
    failures.raise_any()


def get_device_properties(device: Named = None) -> DeviceProperties:
    """A GPU's `name`, `major`, `minor`, `total_memory` and `multi_processor_count`."""
    found = runtime.properties(gpu_index(device))
    numbers = (found[key] for key in ("major", "minor", "totalGlobalMem", "multiProcessorCount"))
    return DeviceProperties(found["name"].decode(), *numbers)


def get_device_name(device: Named = None) -> str:
    """A GPU's model."""
    return get_device_properties(device).name


def get_device_capability(device: Named = None) -> tuple[int, int]:
    """A GPU's compute capability, such as (9, 0)."""
    return (found := get_device_properties(device)).major, found.minor


def is_bf16_supported(including_emulation: bool = True) -> bool:
    """Whether the GPU can compute in bfloat16, or without emulation, has tensor cores for it."""
    return is_available() and (including_emulation or get_device_capability() >= (8, 0))
