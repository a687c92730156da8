"""Communication, as primitives on local tensors. It is recorded, compiled and replayed like any other op."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from fluvial.core.device import Backend
from fluvial.core.device import device as Device
from fluvial.core.meta import Meta, meta_of
from fluvial.core.primitive import Primitive
from fluvial.core.state import state
from fluvial.core.tensor import Tensor, blank, operand
from fluvial.distributed import nccl, transport
from fluvial.distributed.env import get_world_size
from fluvial.distributed.job import Ranks
from fluvial.ir import dtypes
from fluvial.ir.dtypes import dtype as DType
from fluvial.ir.steps import HostCall, Operand, Step
from fluvial.primitives.creation import CONTIGUOUS, full_like

Shape = tuple[int, ...]
NOTHING = meta_of((0,), dtypes.uint8)


class Collective(Primitive):
    """All of `ranks` call it together. Each gets a result of its own `shape`, by gathering and cutting along `dims`."""

    is_effect = True

    def __init__(self, run: Callable[..., None], run_on_gpu: Callable[..., bool]) -> None:
        super().__init__()
        self.run, self.run_on_gpu, self.name = run, run_on_gpu, run.__name__

    def infer(self, x: Meta, *, ranks: Ranks, dims: tuple[int, ...], shape: Shape) -> Meta:
        return x.fresh(shape)

    def lower(
        self, backend: Backend, out: Operand, x: Operand, *, ranks: Ranks, dims: tuple[int, ...], shape: Shape
    ) -> list[Step]:
        return [HostCall(partial(self.run, ranks, *dims), (out, x), partial(self.run_on_gpu, ranks, *dims))]


class Send(Primitive):
    is_effect = True

    def infer(self, x: Meta, *, rank: int) -> Meta:
        return NOTHING

    def lower(self, backend: Backend, out: Operand, x: Operand, *, rank: int) -> list[Step]:
        return [HostCall(partial(transport.send, rank), (x,))]


class Receive(Primitive):
    is_effect = True

    def infer(self, *, rank: int, shape: Shape, dtype: DType, device: Device) -> Meta:
        return meta_of(shape, dtype, device)

    def lower(self, backend: Backend, out: Operand, *, rank: int, **others: Any) -> list[Step]:
        return [HostCall(partial(transport.receive, rank), (out,))]


class Nothing(Primitive):
    """The piece of a rank outside the placement. Its storage still counts the tensor's versions."""

    def infer(self) -> Meta:
        return NOTHING

    def lower(self, backend: Backend, out: Operand) -> list[Step]:
        return []


all_reduce = Collective(transport.all_reduce, nccl.all_reduce)
reduce_scatter = Collective(transport.reduce_scatter, nccl.reduce_scatter)
all_gather = Collective(transport.all_gather, nccl.all_gather)
all_to_all = Collective(transport.all_to_all, nccl.all_to_all)
broadcast_first = Collective(transport.broadcast, nccl.broadcast)
send, receive, nothing = Send(), Receive(), Nothing()


def zeros(shape: Shape, dtype: DType, device: Device) -> Tensor:
    return full_like(blank(shape, device), operand(0), attributes=(dtype, CONTIGUOUS))


def facts_of_all_ranks(facts: np.ndarray) -> np.ndarray:
    """A few integers from every rank, such as a shape or a seed, for Python to use now."""
    if get_world_size() == 1:
        return facts[None]
    if state.recorder is not None and not state.recorder.is_static:
        state.recorder.flush()  # a rank that has read a value may be waiting in a collective that is pending here
    return transport.exchange(facts)
