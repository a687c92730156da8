"""The layout that factories use by default inside `global_mode`."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

from fluvial.core.state import state
from fluvial.distributed.placements import placement as Placement
from fluvial.distributed.sbp import broadcast
from fluvial.distributed.sbp import sbp as Sbp


class GlobalMode(NamedTuple):
    """It takes the place of the default device, which every plan and shortcut has in its key already."""

    is_enabled: bool
    placement: Placement | None
    sbp: tuple[Sbp, ...] | None

    def completed(self, placement: Any, sbp: Any, ndim: int) -> tuple[Any, Any]:
        """A factory's own arguments, or else the mode's. A tensor that lacks the dimension to split is broadcast."""
        if sbp is None:
            sbp = [one if one._dim is None or one._dim < ndim else broadcast for one in self.sbp or ()]
        return self.placement if placement is None else placement, sbp


def is_global_by_default() -> bool:
    return type(state.default_device) is GlobalMode


@contextlib.contextmanager
def making_tensors_in(mode: GlobalMode | None) -> Iterator[None]:
    """None is for local tensors, on the default device."""
    outer = state.default_device
    state.default_device = mode or (None if is_global_by_default() else outer)
    try:
        yield
    finally:
        state.default_device = outer
