"""The GPU draws from the CPU's generator, so that a program gives the same numbers on either."""

from __future__ import annotations

from collections.abc import Iterable

from fluvial import ops
from fluvial.core.device import gpu_index
from fluvial.core.tensor import Tensor
from fluvial.cuda.devices import Named, device_count, is_available

__all__ = [
    "get_rng_state", "get_rng_state_all", "initial_seed", "manual_seed", "manual_seed_all", "set_rng_state",
    "set_rng_state_all",
]  # fmt: skip


def manual_seed(seed: int) -> None:
    """`fluvial.manual_seed`. With no GPU it does nothing, as in PyTorch."""
    if is_available():
        ops.manual_seed(seed)


def manual_seed_all(seed: int) -> None:
    """`manual_seed`."""
    manual_seed(seed)


def initial_seed() -> int:
    """`fluvial.initial_seed`."""
    return ops.initial_seed()


def get_rng_state(device: Named = "cuda") -> Tensor:
    """`fluvial.get_rng_state`."""
    gpu_index(device)
    return ops.get_rng_state()


def set_rng_state(new_state: Tensor, device: Named = "cuda") -> None:
    """`fluvial.set_rng_state`."""
    gpu_index(device)
    ops.set_rng_state(new_state)


def get_rng_state_all() -> list[Tensor]:
    """The state, once for each GPU.

    >>> len(get_rng_state_all()) == device_count()
    True
    """
    return [get_rng_state(index) for index in range(device_count())]


def set_rng_state_all(new_states: Iterable[Tensor]) -> None:
    """Restore what `get_rng_state_all` gave."""
    for index, state in enumerate(new_states):
        set_rng_state(state, index)
