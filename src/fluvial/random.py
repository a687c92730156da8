"""The state of the default random generator."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

from fluvial.core.device import is_present
from fluvial.core.generator import default_generator
from fluvial.core.namespaces import publish
from fluvial.core.state import forbid_replay
from fluvial.distributed.randomness import bookmark
from fluvial.ops import get_rng_state, initial_seed, manual_seed, seed, set_rng_state

__all__ = ["fork_rng", "get_rng_state", "initial_seed", "manual_seed", "seed", "set_rng_state"]


@contextlib.contextmanager
def fork_rng(devices: Iterable[Any] | None = None, enabled: bool = True, device_type: str = "cuda") -> Iterator[None]:
    """Put the generator back afterwards, so that draws inside do not change those that follow. All devices share it.

    >>> with fork_rng():
    ...     inside = flow.rand(1)
    >>> flow.rand(1) == inside
    tensor([True])
    """
    if enabled and list(devices or ()) and not is_present(device_type):
        raise RuntimeError(f"fork_rng: there are no {device_type} devices. Leave `devices` out.")
    forbid_replay()
    with contextlib.ExitStack() as stack:
        if enabled:
            stack.callback(bookmark(default_generator))
        yield


publish(globals())
