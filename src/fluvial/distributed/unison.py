"""Steps of Python, such as writing a file, that all ranks take together, and that fail on all if they fail on one."""

from __future__ import annotations

import pickle
from collections.abc import Callable
from typing import TypeVar

from fluvial.distributed.env import get_rank, get_world_size
from fluvial.distributed.explicit.arrays import swap
from fluvial.distributed.explicit.effects import run_pending

T = TypeVar("T")


def _portable(fault: Exception) -> bytes:
    try:
        pickle.loads(message := pickle.dumps((fault, None)))
    except Exception:
        return pickle.dumps((RuntimeError(f"{type(fault).__name__}: {fault}"), None))
    return message


def together(name: str, step: Callable[[], T]) -> list[T]:
    """What `step` returns on each rank. It must not communicate."""
    run_pending()
    if get_world_size() == 1:
        return [step()]
    everyone = tuple(range(get_world_size()))
    try:
        message = pickle.dumps((None, step()))
    except Exception as own_fault:
        swap(name, everyone, [_portable(own_fault)] * len(everyone))
        raise
    outcomes = list(map(pickle.loads, swap(name, everyone, [message] * len(everyone))))
    for rank, (fault, _) in enumerate(outcomes):
        if fault is not None:
            fault.add_note(f"It was raised on rank {rank}.")
            raise fault
    return [result for _, result in outcomes]


def on_rank(rank: int, name: str, step: Callable[[], T]) -> T:
    """What `step` returns on `rank`, which alone takes it."""
    return together(name, step if rank == get_rank() else lambda: None)[rank]  # type: ignore[return-value]
