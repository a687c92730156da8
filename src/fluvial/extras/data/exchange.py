"""How arrays become tensors and back, on one rank or several, and without being frozen into a static plan."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

import fluvial as flow
from fluvial.compiler.tracing import TraceRecorder
from fluvial.core.host import borrow_array, read
from fluvial.core.state import forbid_replay, state
from fluvial.core.tensor import Tensor
from fluvial.distributed import env
from fluvial.distributed.placements import coordinates
from fluvial.distributed.placements import placement as Placement


def array_of(value: Any) -> np.ndarray:
    """A tensor's whole value, or anything else as an array. It may share memory with what it was given."""
    forbid_replay()
    if not isinstance(value, Tensor):
        return np.asarray(value)
    if not isinstance(recorder := state.recorder, TraceRecorder):
        return read(value)
    allowed, recorder.may_read = recorder.may_read, True  # its Python does run again, since replay is forbidden
    try:
        return read(value)
    finally:
        recorder.may_read = allowed


class Spread(NamedTuple):
    """How a batch's first dimension is dealt to the ranks. Without a placement, each rank has a batch of its own."""

    placement: Placement | None = None
    sbp: tuple[Any, ...] = ()

    @classmethod
    def checked(cls, caller: str, placement: Any, sbp: Any) -> Spread:
        if placement is None and sbp is None:
            return cls()
        entries = tuple(sbp) if isinstance(sbp, list | tuple) else (sbp,)
        if not isinstance(placement, Placement) or sbp is None:
            raise ValueError(f"{caller}: a global batch needs a placement and an sbp, but got {placement}, {sbp}.")
        allowed = flow.sbp.split(0), flow.sbp.broadcast
        if len(entries) != len(placement._mesh) or any(entry not in allowed for entry in entries):
            raise ValueError(f"{caller}: sbp must be split(0) or broadcast on each axis of {placement}, but got {sbp}.")
        return cls(placement, entries)

    @property
    def shards(self) -> int:
        """How many different parts the ranks hold."""
        if self.placement is None:
            return env.get_world_size()
        return math.prod(n for n, entry in zip(self.placement._mesh, self.sbp) if entry != flow.sbp.broadcast)

    @property
    def shard(self) -> int | None:
        """Which of them this rank holds. None outside the placement."""
        if self.placement is None:
            return env.get_rank()
        if self.placement._index is None:
            return None
        mesh, shard = self.placement._mesh, 0
        for n, at, entry in zip(mesh, coordinates(mesh, self.placement._index), self.sbp):
            shard = shard if entry == flow.sbp.broadcast else shard * n + at
        return shard

    def tensor(self, piece: np.ndarray) -> Tensor:
        """It takes over `piece`, which holds this rank's rows."""
        local = borrow_array(np.asarray(piece, order="C"))
        return local if self.placement is None else local.to_global(self.placement, self.sbp)

    def piece(self, caller: str, value: Any) -> np.ndarray:
        """This rank's rows of `value`."""
        if (isinstance(value, Tensor) and value.is_global) != (self.placement is not None):
            raise RuntimeError(f"{caller}: only some of the arguments are global. Use `to_global` or `to_local`.")
        if self.placement is not None:
            value = value.detach().to_global(self.placement, self.sbp).to_local()
        return array_of(value)


LOCAL = Spread()
