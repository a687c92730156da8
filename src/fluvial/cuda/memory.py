"""What the GPU's memory holds. Tensors take theirs from a pool, which keeps what they free."""

from __future__ import annotations

from fluvial.backends.cuda import runtime
from fluvial.backends.cuda.memory import peaks, pool
from fluvial.core.device import claim_gpu, gpu_index
from fluvial.cuda.devices import Named, is_initialized

__all__ = [
    "empty_cache", "max_memory_allocated", "max_memory_reserved", "mem_get_info", "memory_allocated",
    "memory_reserved", "memory_stats", "reset_peak_memory_stats",
]  # fmt: skip


def memory_stats(device: Named = None) -> dict[str, int]:
    """The current and the peak bytes, allocated and reserved, under PyTorch's keys. Empty for a GPU not in use.

    >>> memory_stats().get("allocated_bytes.all.current", 0) == memory_allocated()
    True
    """
    if not is_initialized() or gpu_index(device) != runtime.process.index:
        return {}
    runtime.current_stream()
    return {
        "allocated_bytes.all.current": pool().used_bytes(),
        "allocated_bytes.all.peak": peaks.allocated,
        "reserved_bytes.all.current": pool().total_bytes(),
        "reserved_bytes.all.peak": max(peaks.reserved, pool().total_bytes()),
    }


def memory_allocated(device: Named = None) -> int:
    """The bytes that tensors hold."""
    return memory_stats(device).get("allocated_bytes.all.current", 0)


def max_memory_allocated(device: Named = None) -> int:
    """The most bytes that tensors have held, since `reset_peak_memory_stats`."""
    return memory_stats(device).get("allocated_bytes.all.peak", 0)


def memory_reserved(device: Named = None) -> int:
    """The bytes that the pool holds, in use or idle."""
    return memory_stats(device).get("reserved_bytes.all.current", 0)


def max_memory_reserved(device: Named = None) -> int:
    """The most bytes that the pool has held, since `reset_peak_memory_stats`."""
    return memory_stats(device).get("reserved_bytes.all.peak", 0)


def reset_peak_memory_stats(device: Named = None) -> None:
    """Let the peaks start again from what is held now."""
    claim_gpu(device)
    peaks.allocated, peaks.reserved = memory_allocated(), memory_reserved()


def mem_get_info(device: Named = None) -> tuple[int, int]:
    """The GPU's free and total bytes."""
    claim_gpu(device)
    runtime.current_stream()
    free, total = runtime.cupy().cuda.runtime.memGetInfo()
    return free, total


def empty_cache() -> None:
    """Give the pool's idle memory back to the driver."""
    if is_initialized():
        peaks.reserved = max_memory_reserved()
        pool().free_all_blocks()
