"""Sums many tensors over ranks in one collective, which runs while the caller goes on.

`begin_sum` copies the addends and gives a ticket, and `end_sum` takes that and waits. Both are effects, so a compiled
step keeps its kernels between them.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from fluvial.backends.allocator import allocate
from fluvial.backends.cpu import cpu
from fluvial.backends.cuda import runtime
from fluvial.core.device import Backend
from fluvial.core.meta import Meta, meta_of
from fluvial.core.primitive import Primitive
from fluvial.distributed import nccl, packing, transport
from fluvial.distributed.collectives import NOTHING
from fluvial.distributed.env import get_rank
from fluvial.distributed.job import Operation, Ranks, job
from fluvial.ir import dtypes
from fluvial.ir.naming import checksum
from fluvial.ir.nest import Apply, Formula, Load, LoopNest, Store
from fluvial.ir.steps import HostCall, Operand, Step

Cuts: TypeAlias = tuple[int, ...]  # for each addend, the dimension of which each rank gets a part. Empty for the whole

_tickets = itertools.count()
_running: dict[int, tuple[Operation, np.ndarray, np.ndarray]] = {}  # each with its addends, and its sums
_queued: dict[int, tuple[Any, Any, Any]] = {}  # the same on the GPU, with the event that marks the end


def _buffer(count: int, like: np.ndarray) -> np.ndarray:
    dtype = transport.summable(like.dtype)
    return allocate(count * dtype.itemsize)[: count * dtype.itemsize].view(dtype)


def _parts(xp: Any, ranks: Ranks, cuts: Cuts, addends: Sequence[Any]) -> tuple[list[Any], list[int]]:
    """The arrays to pack, in order, and how many elements are for each rank."""
    by_rank = list(zip(*(xp.array_split(x, len(ranks), dim) for x, dim in zip(addends, cuts)))) if cuts else [addends]
    return [*itertools.chain(*by_rank)], [sum(x.size for x in own) for own in by_rank]


def _agree(ranks: Ranks, cuts: Cuts, owner: int, packed: Any, addends: Sequence[Any]) -> str:
    shapes = checksum(repr([owner, *(x.shape for x in addends)]))
    return transport.agree("reduce-scatter" if cuts else "all-reduce", ranks, packed, packed.size, shapes)


def _begin(ranks: Ranks, cuts: Cuts, owner: int, ticket: np.ndarray, *addends: np.ndarray) -> None:
    parts, counts = _parts(np, ranks, cuts, addends)
    packed = _buffer(sum(counts), addends[0])
    for stretch, part in zip(packing.stretches(packed, parts), parts):
        stretch[...] = part
    facts = _agree(ranks, cuts, owner, packed, addends)
    group, total = job().group(ranks), _buffer(counts[ranks.index(get_rank())], packed) if cuts else packed
    request = group.Ireduce_scatter(packed, total, counts) if cuts else group.Iallreduce(job().mpi.IN_PLACE, total)
    ticket[...] = number = next(_tickets)
    operation = transport.begin_collective(facts, ranks, request, packed.nbytes * (1 if cuts else 2))
    _running[number] = operation, packed, total


def _end(divisor: int, ticket: np.ndarray, *sums: np.ndarray) -> None:
    operation, _, total = _running[int(ticket)]
    job().wait(operation)
    del _running[int(ticket)]
    for out, stretch in zip(sums, packing.stretches(total, sums)):
        if divisor == 1:
            out[...] = stretch
        else:
            np.divide(stretch, divisor, out=out, casting="unsafe")


def _begin_on_gpu(ranks: Ranks, cuts: Cuts, owner: int, xp: Any, ticket: np.ndarray, *addends: Any) -> bool:
    """NCCL sums on a stream of its own, beside the rest of the backward pass."""
    if not nccl.can_reduce(ranks, addends[0].dtype):
        return False
    parts, counts = _parts(xp, ranks, cuts, addends)
    packed = packing.packed(xp, [*parts, addends[0].reshape(-1)[:0]])  # always a copy
    bits = packing.as_bits(packed).dtype
    total = xp.empty(counts[ranks.index(get_rank())], bits).view(packed.dtype) if cuts else packed
    facts = _agree(ranks, cuts, owner, packed, addends)
    with runtime.side_stream() as stream:
        nccl.reduce(facts, ranks, total, packed, "SUM", None, counts if cuts else ())
    ticket[...] = number = next(_tickets)
    _queued[number] = stream.record(), packed, total
    return True


def _end_on_gpu(xp: Any, ticket: np.ndarray, *sums: Any) -> bool:
    if (queued := _queued.pop(int(ticket), None)) is not None:
        runtime.current_stream().wait_event(queued[0])
        packing.unpack(queued[2], sums)
    return queued is not None


def _advance() -> None:
    for operation, _, _ in _running.values():
        operation.request.Get_status()


@functools.cache
def _divided_by(divisor: int) -> Formula:
    return Formula(f"divided_by_{divisor}", lambda x: x / divisor, lambda x: x / divisor)


def _division(x: Operand, divisor: int) -> LoopNest:
    body = Load(0), Apply(_divided_by(divisor), (0,), x.dtype), Store(1, 1)
    return LoopNest(body, x.shape, (False,) * len(x.shape), (x, x))


class BeginSum(Primitive):
    """The ranks check that their `owner` is the same, which tells apart the buckets of models of one shape."""

    is_effect = True

    def infer(self, *addends: Meta, ranks: Ranks, cuts: Cuts, owner: int) -> Meta:
        return meta_of((), dtypes.int64)

    def lower(self, backend: Backend, ticket: Operand, *addends: Operand, **named: Any) -> list[Step]:
        on_gpu = functools.partial(_begin_on_gpu, *named.values())
        return [HostCall(functools.partial(_begin, *named.values()), (ticket, *addends), on_gpu)]


class EndSum(Primitive):
    is_effect = True
    result_names = ("sums",)

    def infer(self, ticket: Meta, *, sums: tuple[Meta, ...], divisor: int) -> tuple[Meta, ...]:
        return sums

    def lower(self, backend: Backend, *arrays: Operand, sums: tuple[Meta, ...], divisor: int) -> list[Step]:
        *totals, ticket = arrays
        if backend is cpu:
            return [HostCall(functools.partial(_end, divisor), (ticket, *totals))]
        steps: list[Step] = [HostCall(functools.partial(_end, 1), (ticket, *totals), _end_on_gpu)]
        return steps + [step for x in totals if divisor != 1 for step in backend.loops(_division(x, divisor))]


class AdvanceSums(Primitive):
    """MPI works on a collective only while it is being called."""

    is_effect = True

    def infer(self) -> Meta:
        return NOTHING

    def lower(self, backend: Backend, out: Operand) -> list[Step]:
        return [HostCall(_advance, ())]


begin_sum, end_sum, advance_sums = BeginSum(), EndSum(), AdvanceSums()
